#include "http/parser.h"

#define MAX_CONNECTION_OPTIONS 64

/* RFC 9110, 5.6.2. */
static bool is_token_byte(char byte)
{
    static const bool table[256] = {
        ['0' ... '9'] = 1,  ['A' ... 'Z'] = 1, ['a' ... 'z'] = 1, ['!'] = 1,
        ['#' ... '\''] = 1, ['*'] = 1,         ['+'] = 1,         ['-'] = 1,
        ['.'] = 1,          ['^' ... '`'] = 1, ['|'] = 1,         ['~'] = 1,
    };
    return table[(uint8_t)byte];
}

static size_t token_length(struct slice text)
{
    size_t len = 0;
    while (len < text.len && is_token_byte(text.ptr[len]))
        len++;
    return len;
}

static bool has_stray_control(struct slice line)
{
    return slice_find(line, '\r') < line.len || slice_find(line, '\0') < line.len;
}

static struct slice take_line(struct slice *rest)
{
    struct slice line = slice_split(rest, '\n');
    if (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;
    return line;
}

size_t leading_line_breaks(struct slice bytes)
{
    size_t len = 0;
    while (len < bytes.len && (bytes.ptr[len] == '\r' || bytes.ptr[len] == '\n'))
        len++;
    return len;
}

/* Moves `scanned` past each whole line. True if the last of them was the empty one. */
static bool scan_to_end(struct slice bytes, uint32_t *scanned)
{
    for (;;) {
        struct slice rest = slice_from(bytes, *scanned);
        size_t len = slice_find(rest, '\n');
        if (len == rest.len)
            return false;
        *scanned += (uint32_t)len + 1;
        if (len == 0 || (len == 1 && rest.ptr[0] == '\r'))
            return true;
    }
}

/* Start lines */

static bool parse_version(struct head *head, struct slice version)
{
    if (version.len != 8 || memcmp(version.ptr, "HTTP/1.", 7) != 0)
        return false;
    head->http10 = version.ptr[7] == '0';
    return version.ptr[7] >= '0' && version.ptr[7] <= '9';
}

static const char *parse_request_line(struct head *head, struct slice line)
{
    head->method = slice_split(&line, ' ');
    if (head->method.len == 0 || token_length(head->method) < head->method.len)
        return "the method is not a token";
    head->target = slice_split(&line, ' ');
    if (slice_find(line, ' ') < line.len)
        return "the request target holds a raw space; encode it as %20";
    if (!parse_version(head, line))
        return "the request line does not end with HTTP/1.0 or HTTP/1.1";
    for (size_t i = 0; i < head->target.len; i++) {
        if ((uint8_t)head->target.ptr[i] < ' ' || head->target.ptr[i] == 0x7f)
            return "the request target holds a control character";
    }
    return head->target.len > 0 ? NULL : "the request target is empty";
}

static const char *parse_status_line(struct head *head, struct slice line)
{
    if (!parse_version(head, slice_split(&line, ' ')))
        return "it does not start with HTTP/1.0 or HTTP/1.1";
    line = slice_trim(line);
    struct slice code = slice_split(&line, ' ');
    uint64_t status;
    if (code.len != 3 || !slice_to_number(code, &status) || status < 100)
        return "the status is not a number from 100 to 999";
    head->status = (unsigned)status;
    head->reason = line;
    return has_stray_control(line) ? "the status line holds a CR or NUL" : NULL;
}

/* Fields */

static const char *split_field(struct field *field, struct slice line, bool in_response)
{
    struct slice name = slice_first(line, token_length(line));
    struct slice rest = slice_from(line, name.len);
    if (name.len > 0 && rest.len > 0 && is_blank(rest.ptr[0])) {
        if (!in_response)
            return "a header name is followed by white space";
        rest = slice_trim(rest);
    }
    if (name.len == 0 || rest.len == 0 || rest.ptr[0] != ':')
        return "a header line is not a name, a colon and a value";
    enum field_id id = field_identify(name);
    *field = (struct field){.name = name,
                            .value = slice_trim(slice_from(rest, 1)),
                            .id = id,
                            .hop_by_hop = field_is_hop_by_hop(id)};
    return has_stray_control(field->value) ? "a header value holds a CR or NUL" : NULL;
}

const char *field_parse(struct field *field, struct slice line)
{
    return split_field(field, line, false);
}

static const char *unfold(struct head *head, struct slice line)
{
    struct field *field = head->field_count ? &head->fields[head->field_count - 1] : NULL;
    if (!field || field->hop_by_hop || field->id == FIELD_CONTENT_LENGTH || has_stray_control(line))
        return "a header that frames the message is folded";
    line = slice_trim(line);
    if (line.len > 0) {
        field->value.len = (size_t)(line.ptr + line.len - field->value.ptr);
        field->folded = true;
    }
    return NULL;
}

static const char too_many_fields[] = "it has more than 512 header lines";

static const char *parse_fields(struct head *head, struct slice lines, bool in_response)
{
    head->field_count = 0;
    head->present = 0;
    head->irregular = false;
    for (struct slice line; (line = take_line(&lines)).len > 0;) {
        const char *fault;
        if (is_blank(line.ptr[0])) {
            fault = in_response ? unfold(head, line) : "a header is folded over two lines";
        } else if (head->field_count == MAX_FIELDS) {
            fault = too_many_fields;
        } else if (!(fault = split_field(&head->fields[head->field_count], line, in_response))) {
            head->present |= 1U << head->fields[head->field_count++].id;
        }
        if (fault)
            return fault;
    }
    return NULL;
}

/* What the fields mean for the connection */

struct connection_options {
    unsigned count;
    bool close, keep_alive, upgrade;
};

static void note_option(struct head *head, struct connection_options *options, struct slice option)
{
    if (slice_equal_nocase(option, SLICE("keep-alive"))) {
        options->keep_alive = true;
        return;
    }
    if (slice_equal_nocase(option, SLICE("close")))
        options->close = true;
    else if (slice_equal_nocase(option, SLICE("upgrade")))
        options->upgrade = true;
    for (size_t i = 0; i < head->field_count; i++)
        head->fields[i].hop_by_hop |= slice_equal_nocase(head->fields[i].name, option);
}

static const char *read_connection(struct head *head)
{
    enum field_id id = head_has(head, FIELD_CONNECTION) ? FIELD_CONNECTION : FIELD_PROXY_CONNECTION;
    struct connection_options options = {0};
    for (size_t i = 0; head_has(head, id) && i < head->field_count; i++) {
        struct slice list = head->fields[i].value;
        for (struct slice option; head->fields[i].id == id && list_next(&list, &option);) {
            if (++options.count > MAX_CONNECTION_OPTIONS)
                return "Connection has more than 64 options";
            note_option(head, &options, option);
        }
    }
    head->keep_alive = !options.close && (options.keep_alive || !head->http10);
    head->upgrade = options.upgrade && head_has(head, FIELD_UPGRADE) && !head->http10;
    return NULL;
}

static const char *read_length(struct head *head)
{
    head->has_length = false;
    head->length = 0;
    for (size_t i = 0; head_has(head, FIELD_CONTENT_LENGTH) && i < head->field_count; i++) {
        if (head->fields[i].id != FIELD_CONTENT_LENGTH)
            continue;
        struct slice list = head->fields[i].value;
        bool last;
        do {
            uint64_t length;
            last = slice_find(list, ',') == list.len;
            if (!slice_to_number(slice_trim(slice_split(&list, ',')), &length))
                return "Content-Length is not a number";
            if (head->has_length && length != head->length)
                return "it has Content-Length values that differ";
            head->has_length = true;
            head->length = length;
        } while (!last);
    }
    return NULL;
}

static const char unknown_coding[] = "Transfer-Encoding is not exactly chunked";

static const char *read_framing(struct head *head, enum framing by_default)
{
    if (!head_has(head, FIELD_TRANSFER_ENCODING)) {
        head->framing = head->has_length ? FRAMING_LENGTH : by_default;
        return NULL;
    }
    if (head->has_length)
        return "it has both Transfer-Encoding and Content-Length";
    if (head->http10)
        return "it is HTTP/1.0, yet has Transfer-Encoding";
    if (head_count(head, FIELD_TRANSFER_ENCODING) > 1 ||
        !slice_equal_nocase(head_value(head, FIELD_TRANSFER_ENCODING), SLICE("chunked")))
        return unknown_coding;
    head->framing = FRAMING_CHUNKED;
    return NULL;
}

static const char *read_response_framing(struct head *head, bool answers_head)
{
    bool never_has_body = head->status < 200 || head->status == 204;
    if (!never_has_body && head->status != 304 && !answers_head) {
        const char *fault = read_framing(head, FRAMING_UNTIL_CLOSE);
        head->keep_alive = head->keep_alive && head->framing != FRAMING_UNTIL_CLOSE;
        return fault;
    }
    head->framing = FRAMING_NONE;
    /* A server that announces a body here may well send one, late. */
    if (never_has_body && (head->length > 0 || head_has(head, FIELD_TRANSFER_ENCODING)))
        head->keep_alive = head->has_length = false;
    return NULL;
}

/* Whole heads */

static const char too_large[] = "the head is too large (limits.max_header_size)";
static const char first_line_too_long[] = "the first line is too long (limits.max_header_size)";

/* Sets `head->text` if the head is whole. The first line is judged as soon as it is. */
static const char *parse_head(struct head *head, struct head_input input, bool is_response)
{
    struct slice bytes = slice_first(input.bytes, input.limit);
    bool first_line_judged = *input.scanned > 0;
    bool whole = scan_to_end(bytes, input.scanned);
    head->text = slice_first(bytes, whole ? *input.scanned : 0);

    const char *fault = NULL;
    if (whole || (!first_line_judged && *input.scanned > 0)) {
        struct slice line = take_line(&bytes);
        fault = is_response ? parse_status_line(head, line) : parse_request_line(head, line);
    }
    if (!fault && !whole && input.bytes.len >= input.limit)
        fault = *input.scanned > 0 ? too_large : first_line_too_long;
    if (fault || whole)
        *input.scanned = 0;
    if (fault || !whole)
        return fault;

    if ((fault = parse_fields(head, bytes, is_response)) || (fault = read_connection(head)))
        return fault;
    return read_length(head);
}

enum parse_result request_parse(struct head *head, struct head_input input, struct failure *failure)
{
    const char *fault = input.bytes.len > 0 && !is_token_byte(input.bytes.ptr[0])
                            ? "it does not start with a method"
                            : parse_head(head, input, false);
    if (!fault && head->text.len == 0)
        return PARSE_MORE;
    if (!fault && !(fault = read_framing(head, FRAMING_NONE)))
        return PARSE_DONE;

    failure_set_bad_request(failure, fault);
    if (fault == first_line_too_long)
        failure->status = 414;
    else if (fault == too_large || fault == too_many_fields)
        failure->status = 431;
    return PARSE_FAILED;
}

enum parse_result response_parse(struct head *head, struct head_input input, bool answers_head,
                                 struct failure *failure)
{
    const char *fault = input.bytes.len > 0 && input.bytes.ptr[0] != 'H'
                            ? "it is not HTTP; check the port, and whether it expects TLS (scheme)"
                            : parse_head(head, input, true);
    if (!fault && head->text.len == 0)
        return PARSE_MORE;
    if (!fault && !(fault = read_response_framing(head, answers_head)))
        return PARSE_DONE;

    enum error_type type = ERROR_HTTP_PROTOCOL_ERROR;
    if (fault == first_line_too_long || fault == too_large || fault == too_many_fields)
        type = ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE;
    else if (fault == unknown_coding)
        type = ERROR_HTTP_RESPONSE_TRANSFER_CODING;
    failure_set(failure, type, "bad response: %s", fault);
    return PARSE_FAILED;
}
