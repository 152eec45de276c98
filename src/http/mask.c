#include "http/mask.h"

#include <stdio.h>

#include "base/log.h"
#include "http/field.h"
#include "http/url.h"

#define MASK "***"

/* The offset of the first word that hints at a secret, or the length if there is none. */
static size_t find_hint(struct slice text)
{
    static const char *const hints[] = {"auth",   "cookie", "token", "key",  "secret",
                                        "pass",   "sig",    "sess",  "jwt",  "credential",
                                        "bearer", "hmac",   "csrf",  "xsrf", "assertion"};
    for (size_t at = 0; at < text.len; at++) {
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            if (slice_starts_nocase(slice_from(text, at), slice_of(hints[i])))
                return at;
        }
    }
    return text.len;
}

bool may_be_secret(struct slice name)
{
    return find_hint(name) < name.len;
}

/* Hides a URL's user and password, and its query or fragment. */
static void mask_url(struct buf *out, struct slice word)
{
    size_t end = MIN(slice_find(word, '?'), slice_find(word, '#'));
    const char *slashes = memmem(word.ptr, end, "//", 2);
    if (slashes && slice_find(word, '@') < word.len) {
        size_t start = (size_t)(slashes - word.ptr) + 2;
        struct slice rest = slice_from(slice_first(word, end), start);
        const char *at = memrchr(rest.ptr, '@', rest.len);
        /* What comes before the "?" is no host if the "?" is part of a password. */
        if (at || endpoint_parse(&(struct endpoint){0}, slice_split(&rest, '/'))) {
            buf_append(out, slice_first(word, start));
            buf_append(out, SLICE(MASK));
            if (!at)
                return;
            end -= (size_t)(at - word.ptr);
            word = slice_from(word, (size_t)(at - word.ptr));
        }
    }
    buf_append(out, slice_first(word, end + 1));
    buf_append(out, end < word.len ? SLICE(MASK) : SLICE(""));
}

/* Any word may be a URL. */
static void mask_words(struct buf *out, struct slice text)
{
    while (text.len > 0) {
        mask_url(out, slice_split(&text, ' '));
        buf_append(out, text.len > 0 ? SLICE(" ") : SLICE(""));
    }
}

/* With no name to go by, whatever follows a hint is hidden. */
static void mask_malformed(struct buf *out, struct slice line)
{
    size_t end = find_hint(line);
    while (end < line.len && is_letter(line.ptr[end]))
        end++;
    mask_words(out, slice_first(line, end));
    buf_append(out, end < line.len ? SLICE(" " MASK) : SLICE(""));
}

void mask_line(struct buf *out, struct slice line, bool is_first)
{
    while (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;
    struct slice name = slice_first(line, token_length(line));
    bool has_name = name.len > 0 && name.len < line.len && line.ptr[name.len] == ':';
    bool is_one_line = slice_find(line, '\r') == line.len && slice_find(line, '\n') == line.len;
    if (line.len > 0 && is_blank(line.ptr[0]))
        buf_append(out, SLICE(" " MASK)); /* a folded line, of whichever field */
    else if (has_name && may_be_secret(name))
        buf_printf(out, "%.*s: " MASK, SLICE_ARGS(name));
    else if (is_one_line && (is_first || has_name))
        mask_words(out, line);
    else
        mask_malformed(out, line);
}

const char *quote_line(struct slice line, char text[QUOTED_LINE_SIZE])
{
    const size_t room = QUOTED_LINE_SIZE - sizeof("\"...\"");
    struct buf masked = {0};
    struct buf escaped = {0};
    /* The blank may be the very fault. What follows it is no folded line. */
    if (line.len > 0 && is_blank(line.ptr[0]))
        buf_append(&masked, slice_first(line, 1));
    mask_line(&masked, slice_trim(line), false);
    log_append_escaped(&escaped, slice_first(buf_slice(&masked), room + 1));
    (void)snprintf(text, QUOTED_LINE_SIZE, "\"%.*s%s\"",
                   SLICE_ARGS(slice_first(buf_slice(&escaped), room)),
                   buf_len(&escaped) > room ? "..." : "");
    buf_clear(&masked);
    buf_clear(&escaped);
    return text;
}
