# awk -f check_macros.awk FILE...: fails if a macro fills another macro's named parameters from
# __VA_ARGS__. MSVC's default preprocessor passes __VA_ARGS__ on as a single argument, and neither
# gcc nor clang can be made to do the same, so this reads the definitions instead.

# Returns the index of the argument that has __VA_ARGS__ in the call whose arguments start the text,
# or -1 if none has it outside further parentheses.
function place_of_va_args(text,    i, c, depth, place) {
    for (i = 1; i <= length(text) && depth >= 0; i++) {
        if (!depth && substr(text, i, 11) == "__VA_ARGS__")
            return place + 0
        c = substr(text, i, 1)
        depth += (c == "(") - (c == ")")
        place += !depth && c == ","
    }
    return -1
}

/^# *define +[A-Za-z0-9_]+\(/ {
    text = $0
    while (text ~ /\\$/ && (getline more) > 0)
        text = substr(text, 1, length(text) - 1) more
    sub(/^# *define +/, "", text)
    name = substr(text, 1, index(text, "(") - 1)
    parameters = substr(text, 1, index(text, ")"))
    named_count[name] = gsub(/,/, ",", parameters) + (parameters !~ /\.\.\./)
    body[name] = body[name] substr(text, length(parameters) + 1)
}

END {
    for (caller in body) {
        for (rest = body[caller]; match(rest, /[A-Za-z0-9_]+\(/);) {
            callee = substr(rest, RSTART, RLENGTH - 1)
            rest = substr(rest, RSTART + RLENGTH)
            place = place_of_va_args(rest)
            if ((callee in named_count) && place >= 0 && place < named_count[callee]) {
                print caller " fills a named parameter of " callee " from __VA_ARGS__"
                failed = 1
            }
        }
    }
    exit failed
}
