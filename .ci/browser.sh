#!/bin/bash
# Installs Chromium and actionlint where they are missing, and prints the line that puts them on PATH.
set -euo pipefail
dir=$(realpath -m "${1:?usage: browser.sh DIR}")

install_missing() {
    if ! command -v chromedriver >/dev/null; then
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium chromium-driver
    fi
    command -v actionlint >/dev/null || "$(dirname "$0")/conda.sh" "$dir" actionlint
}

install_missing >&2 </dev/null
# shellcheck disable=SC2016
printf 'export PATH="$PATH":%q\n' "$dir/bin"
