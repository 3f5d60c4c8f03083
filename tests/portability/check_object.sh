#!/usr/bin/env bash
# check_object.sh COMPILER [FLAG...]: the library's object file exports only hprof_ names, has no
# writable data, and links against libc alone.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
object=$work/hprof_writer.o
"$@" -std=c99 -c hprof_writer.c -o "$object"

# Takes a description and a list, which must be empty.
expect_none() {
    [[ -z $2 ]] || { printf '%s:\n%s\n' "$1" "$2" >&2 && exit 1; }
}

exports=$(nm --defined-only --extern-only --format=just-symbols "$object")
expect_none "Exported without the prefix ($*)" "$(sed '/^hprof_/d' <<<"$exports")"

# With its number cut off, a section's line is: name type address offset size entry-size flags.
sections=$(readelf --wide --sections "$object" | sed -n 's/^ *\[ *[0-9]*\]//p')
expect_none "Writable data ($*)" "$(awk '$7 ~ /W/ && $5 !~ /^0+$/' <<<"$sections")"

"$@" -std=c23 -I. examples/quickstart.c "$object" -nodefaultlibs -lc -o "$work/program"
