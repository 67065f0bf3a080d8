# When a pull request changes the lock, runs the lock before and after, and fails if something that worked is broken.
# It installs and runs the pull request's packages and code. So it has no secret and no right to write, and it
# stays on GitHub's own runners: that makes it safe for forks and for dependency bots. Keep it so.
name: compat try

on:
  pull_request:
    paths:
      - @PATH@

permissions:
  contents: read

concurrency:
  group: compat-try-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  COMPAT_SOURCE: ${{ vars.COMPAT_SOURCE || '@SOURCE@' }}

jobs:
  try:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - name: Make room for torch
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      @INSTALL@
      - name: Take the results of this pull request's earlier runs
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/compat-try
          key: compat-try-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: compat-try-
      # The checkout is the pull request merged into its target, so the first parent is the target.
      - name: Try the new lock
        env:
          LOCK: @QUOTED@
        run: >-
          compat try --base HEAD^1 --from "$LOCK" --device cpu
          --out "$RUNNER_TEMP/compat-try" --summary "$GITHUB_STEP_SUMMARY"
      # Also after "broken" or "unknown", which is when another push follows. Only this pull request can read it.
      - name: Keep the results
        if: always()
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/compat-try
          key: compat-try-${{ github.run_id }}-${{ github.run_attempt }}
