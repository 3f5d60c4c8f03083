# awk -v out=DIRECTORY -f snippets.awk PAGE...: puts each piece of code into a file of its own.
#
#   ```c, ```cpp   whole functions after an implied #include "hprof_writer.h": NAME.c, NAME.cpp;
#                  or, with `int main(`, a whole program: NAME.main.c, NAME.main.cpp
#   <!-- for the later blocks too -->
#                  on the line before a block: the page's later functions see its declarations
#   ```cmake       what follows add_executable(app ...) in a project: NAME.cmake
#
# In a header, the program is the first indented part of a comment that starts with #include.

function fault(why) {
    print FILENAME ":" FNR ": " why > "/dev/stderr"
    failed = 1
}

function begin(kind, first_line) {
    language = kind
    name = FILENAME "-" first_line
    gsub("/", "-", name)
    code = kind == "cmake" ? "" : "#line " first_line " \"" FILENAME "\"\n"
}

function finish(    file, own_code) {
    if (language ~ /^(c|cpp|cmake)$/) {
        own_code = code
        if (code ~ /int main\(/)
            name = name ".main"
        else if (language != "cmake")
            code = "#include \"hprof_writer.h\"\n" context code
        file = out "/" name "." language
        printf "%s", code > file
        close(file)
        if (shared)
            context = context own_code
    }
    language = shared = ""
}

FNR == 1 {
    if (language)
        fault("the page before this one ends inside a block")
    context = language = ""
}

FILENAME ~ /\.h$/ {
    if (!language && /^ \*     #include/)
        begin("c", FNR)
    if (language && /^ \*(     |$)/) {
        code = code substr($0, 8) "\n"
    } else if (language) {
        finish()
        nextfile
    }
    next
}

language && $0 == "```" { finish(); next }
language { code = code $0 "\n"; next }
$0 == "<!-- for the later blocks too -->" { shared = 1; next }
/^```[a-z]+$/ { begin(substr($0, 4), FNR + 1); next }
/^ *```/ { fault("start the fence in column 0, with a language in lower-case letters") }

END {
    if (language)
        fault("the page ends inside a block")
    exit failed
}
