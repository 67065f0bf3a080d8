#!/bin/bash
# Installs the newest release of a program from conda-forge into DIR/bin.
set -euo pipefail
usage="usage: conda.sh DIR PACKAGE"
tool=$(command -v micromamba || command -v conda) || { echo "conda.sh needs micromamba or conda" >&2; exit 1; }
"$tool" create --quiet --yes --prefix "${1:?$usage}" --override-channels --channel conda-forge "${2:?$usage}"
