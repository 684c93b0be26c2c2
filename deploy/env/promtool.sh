#!/usr/bin/env bash
# Usage: promtool.sh FOLDER
# Unpacks promtool from Debian's or Ubuntu's package into FOLDER. Needs no root: apt works on lists
# of its own, and installs nothing.
set -euo pipefail

target=$(readlink -f "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache
apt=(apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache"
  -o APT::Sandbox::User="$(id -un)")

"${apt[@]}" update
# Older releases have it in the server's package.
"${apt[@]}" download promtool || "${apt[@]}" download prometheus
dpkg-deb --extract ./*.deb .
install usr/bin/promtool "$target/promtool"
