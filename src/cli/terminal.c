#include "cli/terminal.h"

#include <stdio.h>

void append_printable(struct buf *out, const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    for (const unsigned char *at = (const unsigned char *)text; at && *at; at++) {
        bool c1_control = at[0] == 0xc2 && at[1] < 0xa0; /* as UTF-8 */
        at += c1_control;
        if (c1_control || *at < ' ' || *at == 0x7f)
            buf_printf(out, "\\x%02x", *at);
        else
            buf_append(out, (struct slice){(const char *)at, 1});
    }
}

void print_json(const json_t *json, size_t flags)
{
    json_dumpf(json, stdout, flags | JSON_REAL_PRECISION(15));
    putchar('\n');
}
