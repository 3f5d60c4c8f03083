# shellcheck shell=bash
# For scripts that start in the checkout and work in a temporary directory outside it.

checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A user's build does not inherit our make's variables.
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD

fail() {
    echo "$*" >&2
    exit 1
}

# Puts the code of these pages into $work/snippets.
extract_snippets() {
    mkdir "$work/snippets"
    awk -v out="$work/snippets" -f tests/integration/adoption/snippets.awk "$@"
}

# Makes an empty project directory with the quickstart as its app.c, and enters it.
enter_project() {
    cd "$(mktemp -d -p "$work")" || exit
    cp "$checkout/examples/quickstart.c" app.c
}

# Builds ./app in the current project from a CMake snippet. What it fetches is a local repository
# of the files at the top of the checkout.
build_with_cmake() {
    local snippet=$1
    mkdir origin
    find "$checkout" -maxdepth 1 -type f ! -name .git -exec cp -t origin {} +
    git -C origin init --quiet --initial-branch=local
    git -C origin add .
    git -C origin -c user.name=Test -c user.email=test@example.org -c commit.gpgsign=false \
        commit --quiet --message='Copy the checkout'
    {
        echo 'cmake_minimum_required(VERSION 4.4)'
        echo 'project(app C)'
        echo 'add_executable(app app.c)'
        echo 'target_compile_features(app PRIVATE c_std_23)'
        sed -E "s|(GIT_REPOSITORY +)[^ )]+|\1file://$PWD/origin|; s|(GIT_TAG +)[^ )]+|\1local|" \
            "$snippet"
    } >CMakeLists.txt
    export GIT_ALLOW_PROTOCOL='file'
    {
        cmake -S . -B build -Werror=author -Werror=deprecated -DCMAKE_COMPILE_WARNING_AS_ERROR=ON &&
            cmake --build build
    } >log 2>&1 || fail "$(cat log)"$'\n'"${snippet##*/} does not build"
    cp build/app app
}
