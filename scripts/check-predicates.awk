# A function named is_, has_ or can_ changes nothing, so each pointer that it takes is const.
# After a module's prefix, the name counts only if the function returns bool, because the names of
# tests are sentences. This relies on clang-format, which starts each definition in column one.

/^([a-z][a-z0-9_ ]*[ *])?(is|has|can)_[a-z0-9_]+\(/ ||
/^([a-z ]+ )?bool [a-z0-9_]+_(is|has|can)(_[a-z0-9_]+)?\(/ {
    start = FNR
    signature = ""
}

start {
    signature = signature " " $0
    if ($0 !~ /[){;]$/)
        next
    if (signature !~ /;$/)
        check(signature)
    start = 0
}

function check(text,    name, count, parameters, i, target) {
    name = substr(text, 1, index(text, "(") - 1)
    sub(/.*[ *]/, "", name)
    gsub(/\(\*[a-z_]*\)\([^)]*\)/, "", text) # a pointer to a function
    count = split(substr(text, index(text, "(") + 1), parameters, ",")
    for (i = 1; i <= count; i++) {
        # What is pointed to stands before the last star or bracket, and after any earlier star.
        target = parameters[i]
        if (!sub(/[*[][^*[]*$/, "", target))
            continue
        sub(/.*\*/, "", target)
        if (target !~ /(^| )const( |$)/) {
            printf "%s:%d: %s takes a pointer that is not const; make it const, or rename it\n",
                FILENAME, start, name
            failed = 1
            return
        }
    }
}

END { exit failed }
