#!/usr/bin/env bash
# Usage: chromium.sh PREFIX
# Unpacks Debian's headless Chromium, a font and the libraries that this machine lacks, and makes
# PREFIX/bin/chromium. Needs no root: apt works on lists of its own, and installs nothing.
set -euo pipefail

prefix=$(readlink -f "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache/archives/partial
apt=(apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache"
  -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")

"${apt[@]}" update
"${apt[@]}" install --download-only --reinstall --no-install-recommends \
  chromium-headless-shell chromium-common fontconfig-config fonts-dejavu-core
files=$prefix/chromium
for package in cache/archives/*.deb; do dpkg-deb --extract "$package" "$files"; done

echo "<fontconfig><dir>$files/usr/share/fonts</dir><cachedir>$files/fontconfig</cachedir>
<include>$files/usr/share/fontconfig/conf.avail/60-latin.conf</include></fontconfig>" >"$files/fonts.conf"
libraries=$files/usr/lib/x86_64-linux-gnu
cat >launcher <<END
#!/bin/sh
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$files/lib/x86_64-linux-gnu"
export FONTCONFIG_FILE="$files/fonts.conf"
exec "$files/usr/lib/chromium/chromium-headless-shell" "\$@"
END
install launcher "$prefix/bin/chromium"
