#!/usr/bin/env bash
# docs.sh LIBRARY PAGE...: compiles the code in the header's first comment and in the pages, and
# runs the whole programs. snippets.awk has the rules for writing a snippet.
set -euo pipefail
# shellcheck source=tests/integration/adoption/common.sh
source tests/integration/adoption/common.sh

library=$1
shift
read -ra c <<<"${CC:-cc}"
read -ra cxx <<<"${CXX:-c++}"
flags=(-O2 -Wall -Wextra -Wpedantic -Werror -I"$checkout")

check_version() {
    local expanded text major minor patch
    expanded=$("${c[@]}" -E -P -include hprof_writer.h - \
        <<<'HPROF_VERSION HPROF_VERSION_MAJOR HPROF_VERSION_MINOR HPROF_VERSION_PATCH')
    read -r text major minor patch <<<"${expanded##*$'\n'}"
    [[ $text == "\"$major.$minor.$patch\"" ]] ||
        fail "HPROF_VERSION is $text, but its numbers are $major, $minor and $patch"
}

# compile_snippet SNIPPET COMPILER [FLAG...]: leaves ./app if the snippet is a whole program.
compile_snippet() {
    local snippet=$1 compiler=("${@:2}" "${flags[@]}")
    case $snippet in
    *.main.*) "${compiler[@]}" "$snippet" "$library" -o app ;;
    *) "${compiler[@]}" -Wno-unused-{function,const-variable} -c "$snippet" ;;
    esac
}

# Users copy snippets into projects of any standard that the library supports.
check_snippet() {
    local snippet=$1 standard
    enter_project
    case $snippet in
    *.cmake) build_with_cmake "$snippet" ;;
    *.cpp) for standard in c++11 c++23; do compile_snippet "$snippet" "${cxx[@]}" -std=$standard; done ;;
    *) for standard in c99 c23; do compile_snippet "$snippet" "${c[@]}" -std=$standard; done ;;
    esac
    [[ ! -e app ]] || ./app >/dev/null || fail "${snippet##*/} fails when it is run"
    echo "Works: ${snippet##*/}"
}

check_version
extract_snippets hprof_writer.h "$@"
compgen -G "$work/snippets/hprof_writer.h-*.main.c" >/dev/null ||
    fail 'hprof_writer.h does not start with a whole program'
for snippet in "$work"/snippets/*; do
    check_snippet "$snippet"
done
