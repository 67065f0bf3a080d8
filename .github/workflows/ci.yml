name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - name: Make room for torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/micromamba
          init-shell: none
      - name: Lint and test
        # On Debian 12, whose Docker, Slurm and Chromium the tests start, whatever release the runner has.
        # The inner engine needs the privileges, the host's cgroups, and a /tmp that is not an overlay.
        run: >-
          docker run --rm --init --privileged --cgroupns host --shm-size 2g --volume /tmp
          --volume "$RUNNER_TEMP/micromamba:/usr/local/bin/micromamba:ro" --volume "$PWD:/checkout"
          python:3.11-bookworm bash /checkout/.ci/run
