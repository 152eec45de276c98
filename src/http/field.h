/* Reads one field of a head or of trailers, and mends it where that has only one reading. */
#pragma once

#include "base/buf.h"
#include "http/message.h"

/* RFC 9110, 5.6.2. */
static inline bool is_token_byte(char byte)
{
    static const bool table[256] = {
        ['0' ... '9'] = 1,  ['A' ... 'Z'] = 1, ['a' ... 'z'] = 1, ['!'] = 1,
        ['#' ... '\''] = 1, ['*'] = 1,         ['+'] = 1,         ['-'] = 1,
        ['.'] = 1,          ['^' ... '`'] = 1, ['|'] = 1,         ['~'] = 1,
    };
    return table[(uint8_t)byte];
}

static inline size_t token_length(struct slice text)
{
    size_t len = 0;
    while (len < text.len && is_token_byte(text.ptr[len]))
        len++;
    return len;
}

/* How far `line` goes before its first line break or NUL. A LF must follow it somewhere. */
static inline size_t unbroken_length(const char *line)
{
    return strcspn(line, "\r\n\v\f");
}

/*
 * Takes the first of `lines`, which end with a LF, if it is a name, a colon, a value and CRLF, and
 * is not continued. Otherwise it takes nothing.
 */
bool field_take_regular(struct slice *lines, struct field *);

/* Takes a line together with those that continue it. The last LF is left out. */
struct slice take_folded_line(struct slice *lines);

/*
 * Reads such a line. NULL, or a phrase that names the fault. A response's line that is no field,
 * and can be dropped, gives an empty name.
 */
const char *field_mend(struct field *, struct slice line, bool in_response);

/* A fault if a reader that ends a line at a bare CR would find a framing field after one. */
const char *check_stray_crs(struct slice lines);

/* These append text with a space for each line break in it. */
void write_on_one_line(struct buf *, struct slice);
void write_field_value(struct buf *, const struct field *);
