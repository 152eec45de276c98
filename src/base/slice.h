/* A borrowed run of bytes. It is valid until its owner changes, so copy what must last. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const char *ptr;
    size_t len;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})
/* The arguments for a "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).len, (slice).ptr

static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, strlen(text)};
}

static inline struct slice slice_first(struct slice text, size_t len)
{
    return (struct slice){text.ptr, len < text.len ? len : text.len};
}

/* `offset` is at most the length. */
static inline struct slice slice_from(struct slice text, size_t offset)
{
    return (struct slice){text.ptr + offset, text.len - offset};
}

/* The offset of the first `byte`, or the length if there is none. */
static inline size_t slice_find(struct slice text, char byte)
{
    const char *found = text.len ? memchr(text.ptr, byte, text.len) : NULL;
    return found ? (size_t)(found - text.ptr) : text.len;
}

/* Takes what comes before the next `separator` off `rest`, and the separator with it. */
static inline struct slice slice_split(struct slice *rest, char separator)
{
    struct slice first = slice_first(*rest, slice_find(*rest, separator));
    *rest = slice_from(*rest, first.len + (first.len < rest->len));
    return first;
}

static inline bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static inline struct slice slice_trim(struct slice text)
{
    while (text.len && is_blank(text.ptr[0]))
        text = slice_from(text, 1);
    while (text.len && is_blank(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

/* Some readers also end a line at a vertical tab or a form feed. */
static inline bool is_line_break(char byte)
{
    return byte >= '\n' && byte <= '\r';
}

/* Trims line breaks as well as blanks. */
static inline struct slice slice_trim_lines(struct slice text)
{
    while (text.len && (is_blank(text.ptr[0]) || is_line_break(text.ptr[0])))
        text = slice_from(text, 1);
    while (text.len && (is_blank(text.ptr[text.len - 1]) || is_line_break(text.ptr[text.len - 1])))
        text.len--;
    return text;
}

static inline bool is_letter(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

static inline char ascii_lower(char byte)
{
    return (char)(byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++) {
        if (a.ptr[i] != b.ptr[i] && ascii_lower(a.ptr[i]) != ascii_lower(b.ptr[i]))
            return false;
    }
    return true;
}

static inline bool slice_starts_nocase(struct slice text, struct slice prefix)
{
    return slice_equal_nocase(slice_first(text, prefix.len), prefix);
}

/* Accepts decimal digits alone, up to INT64_MAX. */
static inline bool slice_to_number(struct slice digits, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < digits.len; i++) {
        unsigned digit = (unsigned)(digits.ptr[i] - '0');
        if (digit > 9 || value > INT64_MAX / 10)
            return false;
        value = value * 10 + digit;
    }
    if (value > INT64_MAX)
        return false;
    *number = value;
    return digits.len > 0;
}
