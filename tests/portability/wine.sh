#!/usr/bin/env bash
# wine.sh PREFIX PROGRAM [ARGUMENT...]: runs a Windows program, and leaves no Wine process behind.
set -euo pipefail

export WINEPREFIX=$1 WINEDEBUG=-all
shift
# Wine would download Mono and Gecko into a new prefix, and add menus to the home directory.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
unset DISPLAY WAYLAND_DISPLAY

# Where the kernel lets a user do so, take the network away as well.
offline=(unshare --map-current-user --net)
"${offline[@]}" true 2>/dev/null || offline=()

trap 'wineserver --wait' EXIT
"${offline[@]}" wine "$@"
