# Runs the model families on each new transformers and peft, and fails when one that passed no longer does.
name: models

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: models  # each night builds on the one before

jobs:
  families:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --quiet .
      - name: Bring the earlier results
        uses: actions/cache/restore@v5
        with:
          path: compat-out
          key: models-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: models-
      - run: compat run matrix/nightly-models.toml --device cpu
      - name: Keep the results for the next night
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: compat-out
          key: models-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results
          path: compat-out
          overwrite: true
