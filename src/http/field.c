#include "http/field.h"

static void set_field(struct field *field, struct slice name, struct slice value)
{
    enum field_id id = field_identify(name);
    *field = (struct field){
        .name = name, .value = value, .id = id, .hop_by_hop = field_is_hop_by_hop(id)};
}

bool field_take_regular(struct slice *lines, struct field *field)
{
    const char *start = lines->ptr;
    const char *colon = start;
#pragma GCC unroll 4
    while (is_token_byte(*colon))
        colon++;
    if (*colon != ':' || colon == start)
        return false;
    struct slice value = {colon + 1, unbroken_length(colon + 1)};
    const char *end = value.ptr + value.len;
    if (end[0] != '\r' || end[1] != '\n')
        return false;
    struct slice rest = slice_from(*lines, (size_t)(end + 2 - start));
    if (rest.len > 0 && is_blank(rest.ptr[0]))
        return false;
    *lines = rest;
    set_field(field, (struct slice){start, (size_t)(colon - start)}, slice_trim(value));
    return true;
}

struct slice take_folded_line(struct slice *lines)
{
    struct slice line = slice_split(lines, '\n');
    while (lines->len > 0 && is_blank(lines->ptr[0]))
        line.len += 1 + slice_split(lines, '\n').len;
    return line;
}

static bool is_framing(enum field_id id)
{
    return id == FIELD_CONTENT_LENGTH || id == FIELD_TRANSFER_ENCODING;
}

/* Whether its letters, with all else left out, start with the name of a framing field. */
static bool resembles_framing(struct slice line)
{
    char letters[sizeof("TransferEncoding")];
    struct slice name = {letters, 0};
    for (size_t i = 0; i < line.len && line.ptr[i] != ':' && name.len < sizeof(letters); i++) {
        if (is_letter(line.ptr[i]))
            letters[name.len++] = line.ptr[i];
    }
    return slice_starts_nocase(name, SLICE("ContentLength")) ||
           slice_starts_nocase(name, SLICE("TransferEncoding"));
}

/* Whether a reader that starts a new field after `separator` would find one that matters. */
static bool hides_field(struct slice line, char separator, bool host_matters)
{
    for (slice_split(&line, separator); line.len > 0;) {
        struct slice part = slice_split(&line, separator);
        size_t colon = slice_find(part, ':');
        enum field_id id = field_identify(slice_trim_lines(slice_first(part, colon)));
        if (colon < part.len && (is_framing(id) || (host_matters && id == FIELD_HOST)))
            return true;
    }
    return false;
}

const char *check_stray_crs(struct slice lines)
{
    while (lines.len > 0) {
        if (hides_field(slice_split(&lines, '\n'), '\r', false))
            return "a CR hides a header that frames the message";
    }
    return NULL;
}

static bool has_line_break(struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (is_line_break(text.ptr[i]))
            return true;
    }
    return false;
}

static const char *check_request_field(const struct field *field, struct slice line)
{
    line.len -= line.ptr[line.len - 1] == '\r';
    if ((is_framing(field->id) || field->id == FIELD_HOST) && has_line_break(line))
        return "Host or a header that frames the message is folded, or holds a CR";
    if (hides_field(line, '\n', true))
        return "a folded line looks like Host or a header that frames the message";
    for (struct slice rest = slice_trim_lines(line); rest.len > 0;) {
        struct slice part = slice_trim_lines(slice_split(&rest, '\n'));
        if (slice_find(part, '\r') < part.len)
            return "a header value holds a CR or NUL";
    }
    return NULL;
}

static const char *check_response_field(const struct field *field, struct slice line)
{
    bool continues = line.ptr + slice_find(line, '\n') < field->value.ptr + field->value.len;
    return is_framing(field->id) && continues ? "a header that frames the message is folded" : NULL;
}

const char *field_mend(struct field *field, struct slice line, bool in_response)
{
    if (slice_find(line, '\0') < line.len)
        return "a header value holds a CR or NUL";
    /* Some clients would end the head here, or the line there, and others would not. */
    if (in_response && line.len > 0 && line.ptr[0] == '\r')
        return "a header line starts with a CR";
    const char *fault = in_response ? check_stray_crs(line) : NULL;
    if (fault)
        return fault;

    struct slice name = slice_first(line, token_length(line));
    struct slice rest = slice_trim(slice_from(line, name.len));
    if (name.len > 0 && rest.len > 0 && rest.ptr[0] == ':') {
        if (!in_response && rest.ptr != name.ptr + name.len)
            return "a header name is followed by white space";
        set_field(field, name, slice_trim_lines(slice_from(rest, 1)));
        field->folded = has_line_break(field->value);
        return in_response ? check_response_field(field, line) : check_request_field(field, line);
    }
    if (!in_response) {
        size_t colon = slice_find(line, ':');
        return colon > 0 && colon < line.len ? "a header name holds a character that no name can"
                                             : "a header line is not a name, a colon and a value";
    }
    *field = (struct field){.name = SLICE(""), .value = SLICE("")};
    return resembles_framing(line) || hides_field(line, '\n', false)
               ? "a malformed line looks like a header that frames the message"
               : NULL;
}

void write_on_one_line(struct buf *out, struct slice text)
{
    for (text = slice_trim_lines(text); text.len > 0;) {
        size_t len = 0;
        while (len < text.len && !is_line_break(text.ptr[len]))
            len++;
        buf_append(out, slice_trim(slice_first(text, len)));
        text = slice_trim_lines(slice_from(text, len));
        buf_append(out, text.len > 0 ? SLICE(" ") : SLICE(""));
    }
}

void write_field_value(struct buf *out, const struct field *field)
{
    if (field->folded)
        write_on_one_line(out, field->value);
    else
        buf_append(out, field->value);
}
