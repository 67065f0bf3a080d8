- name: Bring the earlier results
  uses: actions/cache/restore@v5
  with:
    path: compat-out
    key: compat-results-${{ github.run_id }}-${{ github.run_attempt }}
    restore-keys: compat-results-
- name: Add those of the data branch, which outlives the cache
  env:
    @GIT@
  run: |
    tip=$(git ls-remote "$REMOTE" refs/heads/compat-results)
    if [ -n "$tip" ]; then
      git clone --quiet --depth 1 --branch compat-results "$REMOTE" "$RUNNER_TEMP/kept"
      compat table "$RUNNER_TEMP/kept" --allow-missing --out compat-out
    fi
