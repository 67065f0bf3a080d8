# Tests @MATRIX@ every night, and says what changed. Repository variables, all optional:
#   COMPAT_GPU_RUNNER  the label of your GPU runners. Without it, checks run on GitHub's CPUs
#   COMPAT_BASE_IMAGE  the image to build on. On a GPU, some releases of DeepSpeed need one with nvcc
#   COMPAT_SHARDS      the shards, as a list: [1, 2, 3]
#   COMPAT_PAGES       "true" makes the table this repository's Pages site, in place of any other
#   COMPAT_KEEP        "false" stops keeping the results on the branch compat-results
#   COMPAT_KEEP_LOGS   for how many days logs that the table does not link to are kept: 30
#   COMPAT_SOURCE      what pip installs compat from, such as git+https://example.org/compat.git@main
name: compat

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: compat  # each night builds on the one before

env:
  COMPAT_SOURCE: ${{ vars.COMPAT_SOURCE || '@SOURCE@' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      @INSTALL@
      @HISTORY@
      - name: Freeze the plan
        run: compat plan @MATRIX@ --json > compat-plan.json
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: |
            compat-plan.json
            compat-out
          overwrite: true
          retention-days: 7

  shard:
    needs: plan
    runs-on: ${{ vars.COMPAT_GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 350
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(vars.COMPAT_SHARDS || '@SHARDS@') }}
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
      DEVICE: ${{ vars.COMPAT_GPU_RUNNER && 'cuda' || 'cpu' }}
      BASE_IMAGE: ${{ vars.COMPAT_BASE_IMAGE }}
    steps:
      - name: Make room for torch
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      @INSTALL@
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - name: Start from the earlier results
        run: compat table compat-out --allow-missing --out "compat-shards/$SHARD"
      - name: Test this shard
        timeout-minutes: 320  # so that time is left to hand in what had finished
        run: >-
          compat run @MATRIX@ --plan compat-plan.json --shard "$SHARD/$SHARDS"
          --runner docker ${BASE_IMAGE:+--base-image "$BASE_IMAGE"} --device "$DEVICE" --repair
          --out "compat-shards/$SHARD" --json > "compat-shards/$SHARD/run.json"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: compat-shards
          overwrite: true
          retention-days: 7

  merge:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      @INSTALL@
      - uses: actions/download-artifact@v8
        with:
          name: plan
      # On a rerun, later nights have added to the results that the plan started from.
      @HISTORY@
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: compat-shards
      - name: Merge, and say what changed
        env:
          KEEP_LOGS: ${{ vars.COMPAT_KEEP_LOGS || '30' }}
        run: >-
          compat table compat-shards/* --allow-missing --plan compat-plan.json
          --out compat-out --keep-logs "$KEEP_LOGS" --summary "$GITHUB_STEP_SUMMARY"
      - name: Keep the results for the next night
        if: ${{ @SHARED@ }}
        uses: actions/cache/save@v5
        with:
          path: compat-out
          key: compat-results-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        with:
          name: results
          path: compat-out
          overwrite: true

  # The only job that may write to the repository. It runs none of the code under test.
  keep:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' && vars.COMPAT_KEEP != 'false' && @SHARED@ }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: results
          path: compat-out
      - name: Replace the data branch's one commit
        env:
          @GIT@
          RUN: ${{ github.run_id }}
        run: |
          git init --quiet --bare results.git
          export GIT_DIR="$PWD/results.git"
          tip=$(git ls-remote "$REMOTE" refs/heads/compat-results)
          if [ -n "$tip" ]; then
            git fetch --quiet --depth 1 "$REMOTE" refs/heads/compat-results
            last=$(git log -1 --format=%s FETCH_HEAD | sed -n 's/^Results of run \([0-9]*\)$/\1/p')
            : "${last:?The branch compat-results has a commit that is not from this workflow. Rename the branch}"
            if [ "$last" -gt "$RUN" ]; then
              echo "The branch holds the results of a later run."
              exit 0
            fi
          fi
          git --work-tree compat-out add --all --force
          commit=$(git -c user.name=compat -c user.email=compat@example.invalid \
            commit-tree -m "Results of run $RUN" "$(git write-tree)")
          git push --quiet --force-with-lease="compat-results:${tip%%[[:space:]]*}" \
            "$REMOTE" "$commit:refs/heads/compat-results"

  # The only job that may write to Pages. It runs none of the code under test either.
  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' && vars.COMPAT_PAGES == 'true' && @SHARED@ }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: results
          path: compat-out
      - uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}  # a rerun would find two of one name, and refuse both
          path: compat-out
      - id: pages
        uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}

  regressions:
    needs: [merge, keep, publish]
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      @INSTALL@
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - uses: actions/download-artifact@v8
        with:
          name: results
          path: compat-tonight
      - name: Fail if a good stack went bad
        run: compat table --out compat-tonight --since compat-out --allow-missing --fail-on-regression
