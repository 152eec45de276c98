#include "proxy/trace.h"

static bool is_hex(struct slice text, size_t len)
{
    for (size_t i = 0; i < text.len; i++) {
        if ((text.ptr[i] < '0' || text.ptr[i] > '9') && (text.ptr[i] < 'a' || text.ptr[i] > 'f'))
            return false;
    }
    return text.len == len;
}

static bool is_id(struct slice text, size_t len)
{
    return is_hex(text, len) && memcmp(text.ptr, "00000000000000000000000000000000", len) != 0;
}

/* VERSION-TRACE-PARENT-FLAGS. Only a version after 00 may have more parts. */
static struct slice parse_traceparent(struct slice value)
{
    struct slice rest = value;
    struct slice version = slice_split(&rest, '-');
    struct slice trace = slice_split(&rest, '-');
    struct slice parent = slice_split(&rest, '-');
    struct slice flags = slice_split(&rest, '-');
    bool has_more = flags.ptr + flags.len < value.ptr + value.len;
    bool valid = is_hex(version, 2) && !slice_equal(version, SLICE("ff")) && is_id(trace, 32) &&
                 is_id(parent, 16) && is_hex(flags, 2) &&
                 !(has_more && slice_equal(version, SLICE("00")));
    return valid ? trace : SLICE("");
}

struct slice head_trace_id(const struct head *head)
{
    const struct field *found = NULL;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (!slice_equal_nocase(field->name, SLICE("traceparent")))
            continue;
        if (found)
            return SLICE("");
        found = field;
    }
    return found ? parse_traceparent(found->value) : SLICE("");
}
