#!/usr/bin/env bash
# adoption.sh CHECK_DUMPS README: builds a program outside the checkout in each of the three ways,
# runs it, and gives its dump to CHECK_DUMPS.
set -euo pipefail
# shellcheck source=tests/integration/adoption/common.sh
source tests/integration/adoption/common.sh

check_dumps=$1
readme=$2
read -ra compile <<<"${CC:-cc} -Wall -Wextra -Werror"

run_app() {
    ./app heap.hprof >/dev/null
    "$check_dumps" heap.hprof
    echo "Works: $1"
}

by_copying() {
    enter_project
    cp "$checkout"/hprof_writer.[ch] .
    "${compile[@]}" app.c hprof_writer.c -o app
    run_app 'the two files, copied'
}

# As a package does, it installs into a staging directory and then moves that into place.
by_installing() {
    enter_project
    local prefix="$PWD/my prefix" stage=$PWD/stage flags
    make --silent -C "$checkout" install BUILD="$PWD/build" PREFIX="$prefix" DESTDIR="$stage"
    [[ ! -e $prefix ]] || fail 'make install wrote outside DESTDIR'
    mv "$stage$prefix" "$prefix"
    [[ -z $(find "$stage" -type f) ]] || fail 'make install wrote outside PREFIX'
    rm -r "$stage" build

    export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig PKG_CONFIG_PATH=
    grep -qxF "#define HPROF_VERSION \"$(pkg-config --modversion hprof_writer)\"" \
        "$prefix/include/hprof_writer.h" || fail "hprof_writer.pc lacks the header's version"
    # shellcheck disable=SC2162 # pkg-config escapes spaces with backslashes.
    read -a flags <<<"$(pkg-config --cflags --libs hprof_writer)"
    "${compile[@]}" app.c "${flags[@]}" -o app
    run_app 'make install and pkg-config'
}

by_fetching() {
    local snippet
    snippet=$(grep -rl FetchContent_Declare "$work/snippets") ||
        fail "$readme has no cmake block with FetchContent_Declare"
    enter_project
    build_with_cmake "$snippet"
    run_app "CMake's FetchContent"
}

extract_snippets "$readme"
by_copying
by_installing
by_fetching
