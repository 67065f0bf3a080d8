#!/bin/bash
# Makes a base image with no container registry: Debian, its Python, and the C compiler that triton needs.
#
#   sudo images/debootstrap.sh base.tar [MIRROR]
#   docker import base.tar compat-base
#   compat run --runner docker --base-image compat-base
#
# SUITE chooses the release, and with it the Python: bookworm has 3.11. COMPILER= leaves the compiler out.
set -euo pipefail

tarball=${1:?usage: debootstrap.sh TARBALL [MIRROR]}
mirror=${2:-}
compiler=${COMPILER-g++,python3-dev}

root=$(mktemp --directory "$tarball.XXXXXX")
trap 'rm -rf --one-file-system "$root" "$root.tar"' EXIT
chmod 755 "$root"

debootstrap --variant=minbase --include="python3,python3-venv,ca-certificates${compiler:+,$compiler}" \
  "${SUITE:-bookworm}" "$root" ${mirror:+"$mirror"}

# Downloads, and whatever names this machine or its mirror, whose address may hold a password.
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/var/log/*.log
truncate --size=0 "$root"/etc/{hostname,resolv.conf}
[ -z "$mirror" ] || truncate --size=0 "$root/etc/apt/sources.list"

tar --create --numeric-owner --one-file-system --file="$root.tar" --directory="$root" .
mv "$root.tar" "$tarball"
