#include "upstream/wire_log.h"

#include "upstream/upstreams.h"

#define MASK "***"

/* APIs name their secrets freely, so any name that hints at one is masked. */
static bool may_be_secret(struct slice name)
{
    static const char *const hints[] = {"auth",   "cookie", "token", "key",  "secret",
                                        "pass",   "sig",    "sess",  "jwt",  "credential",
                                        "bearer", "hmac",   "csrf",  "xsrf", "assertion"};
    for (; name.len > 0; name = slice_from(name, 1)) {
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            if (slice_starts_nocase(name, slice_of(hints[i])))
                return true;
        }
    }
    return false;
}

/* Any word may be a URL: hides its user and password, and its query or fragment. */
static void append_masked(struct buf *out, struct slice text)
{
    while (text.len > 0) {
        struct slice word = slice_split(&text, ' ');
        const char *slashes = memmem(word.ptr, word.len, "//", 2);
        const char *at = slashes ? memrchr(word.ptr, '@', word.len) : NULL;
        size_t end = MIN(slice_find(word, '?'), slice_find(word, '#'));
        struct slice shown = slice_first(word, end + 1);
        if (at && at > slashes && at < word.ptr + end) {
            buf_append(out, slice_first(word, (size_t)(slashes - word.ptr) + 2));
            buf_append(out, SLICE(MASK));
            shown = slice_from(shown, (size_t)(at - word.ptr));
        }
        buf_append(out, shown);
        buf_append(out, end < word.len ? SLICE(MASK) : SLICE(""));
        buf_append(out, text.len > 0 ? SLICE(" ") : SLICE(""));
    }
}

static void append_field(struct buf *out, struct slice line)
{
    struct slice name = slice_first(line, slice_find(line, ':'));
    if (is_blank(line.ptr[0]))
        buf_append(out, SLICE(" " MASK)); /* a folded line, of whichever field */
    else if (may_be_secret(name))
        buf_printf(out, "%.*s: " MASK, SLICE_ARGS(name));
    else
        append_masked(out, line);
}

void wire_log(const struct route *route, const char *direction, struct slice head)
{
    if (!route_settings(route)->wire_log)
        return;
    for (bool first = true; head.len > 0; first = false) {
        struct slice line = slice_split(&head, '\n');
        line = slice_split(&line, '\r');
        if (line.len == 0)
            break;
        struct buf text = loop_buf(route->upstreams->io->loop);
        (first ? append_masked : append_field)(&text, line);
        log_info(route->upstreams->io->log, "%s %s %.*s", route->name, direction,
                 SLICE_ARGS(buf_slice(&text)));
        buf_clear(&text);
    }
}
