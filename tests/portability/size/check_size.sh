#!/usr/bin/env bash
# check_size.sh PROGRAM EMPTY_PROGRAM MAX_BYTES: fails if PROGRAM is more than MAX_BYTES larger than
# EMPTY_PROGRAM in the `text` column of size(1): instructions, constants and unwind tables.
set -euo pipefail

program=$1 empty_program=$2 max_bytes=$3

get_read_only_size() { size --format=berkeley "$1" | awk 'NR == 2 { print $1 }'; }
get_instruction_size() { size --format=sysv "$1" | awk '$1 == ".text" { print $2 }'; }

linked_bytes=$(($(get_read_only_size "$program") - $(get_read_only_size "$empty_program")))
instruction_bytes=$(($(get_instruction_size "$program") - $(get_instruction_size "$empty_program")))

echo "${program##*/} links $linked_bytes bytes, of which $instruction_bytes are instructions."
if ((linked_bytes > max_bytes)); then
    echo "That exceeds the limit of $max_bytes bytes." >&2
    exit 1
fi
