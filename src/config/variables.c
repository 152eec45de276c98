#include "config/variables.h"

#include <stdlib.h>

#define NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* Takes what follows "${" off `text`, up to and including the "}". */
static bool expand_one(struct buf *out, const char **text, struct problem *problem)
{
    struct slice name = {*text, strspn(*text, NAME_BYTES)};
    const char *rest = name.ptr + name.len;
    const char *end = strchr(rest, '}');
    bool has_fallback = strncmp(rest, ":-", 2) == 0;
    if (name.len == 0 || !end || (end != rest && !has_fallback))
        return fail(problem,
                    "a variable is ${NAME} or ${NAME:-FALLBACK}; for a plain ${ write $${");
    if (memmem(rest, (size_t)(end - rest), "${", 2))
        return fail(problem, "a fallback can't hold another variable");
    *text = end + 1;

    char *terminated = xstrndup(name.ptr, name.len);
    const char *value = getenv(terminated);
    free(terminated);
    if (has_fallback && (!value || !*value))
        buf_append(out, (struct slice){rest + 2, (size_t)(end - rest - 2)});
    else if (value)
        buf_append(out, slice_of(value));
    else
        return fail(problem, "the environment variable %.*s is not set", SLICE_ARGS(name));
    return true;
}

bool variables_expand(struct buf *out, const char *text, struct problem *problem)
{
    for (const char *start; (start = strstr(text, "${"));) {
        buf_append(out, (struct slice){text, (size_t)(start - text)});
        bool is_escaped = start > text && start[-1] == '$';
        text = start + 2;
        if (is_escaped)
            buf_append(out, SLICE("{"));
        else if (!expand_one(out, &text, problem))
            return false;
    }
    buf_append(out, slice_of(text));
    return true;
}
