#include "http/parser.h"

#include <ctype.h>

#include "base/memory.h"
#include "http/field.h"
#include "http/mask.h"

#define MAX_CONNECTION_OPTIONS 64

/*
 * The functions below return NULL, or a phrase that names the fault. Until a head is accepted, its
 * `text` is the line to quote for that.
 */
static const char *blame(struct head *head, struct slice line, const char *fault)
{
    head->text = line;
    return fault;
}

static const char *blame_field(struct head *head, const struct field *field, const char *fault)
{
    size_t len = (size_t)(field->value.ptr + field->value.len - field->name.ptr);
    return blame(head, (struct slice){field->name.ptr, len}, fault);
}

static bool is_empty_line(struct slice line)
{
    while (line.len > 0 && line.ptr[0] == '\r')
        line = slice_from(line, 1);
    return line.len == 0;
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
    const char *line = bytes.ptr + *scanned, *end = bytes.ptr + bytes.len;
    bool is_empty = false;
    for (const char *newline; !is_empty && (newline = memchr(line, '\n', (size_t)(end - line)));
         line = newline + 1)
        is_empty = line[0] <= '\r' && is_empty_line((struct slice){line, (size_t)(newline - line)});
    *scanned = (uint32_t)(line - bytes.ptr);
    return is_empty;
}

/* Start lines */

static bool starts_with_protocol(struct slice text)
{
    return text.len >= 5 && memcmp(text.ptr, "HTTP/", 5) == 0;
}

/* What follows "HTTP/". */
static bool parse_version(struct head *head, struct slice version)
{
    if (version.len != 3 || memcmp(version.ptr, "1.", 2) != 0)
        return false;
    head->http10 = version.ptr[2] == '0';
    return version.ptr[2] >= '0' && version.ptr[2] <= '9';
}

static const char *parse_request_line(struct head *head, struct slice line)
{
    line.len -= line.len > 0 && line.ptr[line.len - 1] == '\r';
    head->irregular = false;
    head->method = slice_split(&line, ' ');
    if (head->method.len == 0 || token_length(head->method) < head->method.len)
        return "the method is not a token";
    head->target = slice_split(&line, ' ');
    if (slice_find(line, ' ') < line.len)
        return "the request target holds a raw space; encode it as %20";
    if (!starts_with_protocol(line) || !parse_version(head, slice_from(line, 5)))
        return "the request line does not end with HTTP/1.0 or HTTP/1.1";
    for (size_t i = 0; i < head->target.len; i++) {
        if (iscntrl((uint8_t)head->target.ptr[i]))
            return "the request target holds a control character";
    }
    return head->target.len > 0 ? NULL : "the request target is empty";
}

static bool is_digit_at(struct slice text, size_t index)
{
    return index < text.len && text.ptr[index] >= '0' && text.ptr[index] <= '9';
}

static const char *parse_status_line(struct head *head, struct slice line)
{
    if (line.len < 9 || !parse_version(head, slice_from(slice_first(line, 8), 5)) ||
        !is_blank(line.ptr[8]))
        return "it does not start with HTTP/1.0 or HTTP/1.1";
    struct slice rest = slice_trim_lines(slice_from(line, 9));
    uint64_t status;
    if (!slice_to_number(slice_first(rest, 3), &status) || status < 100 || is_digit_at(rest, 3))
        return "the status is not a number from 100 to 999";
    head->status = (unsigned)status;
    head->irregular = !starts_with_protocol(line) || line.ptr[8] != ' ' ||
                      rest.ptr != line.ptr + 9 || (rest.len > 3 && rest.ptr[3] != ' ') ||
                      line.ptr[line.len - 1] != '\r' || unbroken_length(rest.ptr) != line.len - 10;
    rest = slice_from(rest, 3);
    /* IIS adds a code of its own, as in "401.1 Denied". */
    if (is_digit_at(rest, 1) && rest.ptr[0] == '.')
        slice_split(&rest, ' ');
    head->reason = slice_trim(rest);
    if (!head->irregular)
        return NULL;
    return slice_find(line, '\0') < line.len ? "the status line holds a NUL"
                                             : check_stray_crs(line);
}

/* Fields */

static const char too_many_fields[] = "it has more than 512 header lines";

/* Leaves the field's name empty if the line is dropped. */
static const char *take_irregular(struct head *head, struct slice *lines, struct field *field,
                                  bool in_response)
{
    head->irregular = true;
    struct slice line = take_folded_line(lines);
    const char *fault = field_mend(field, line, in_response);
    if (!fault)
        return NULL;
    /* A secret with a line break in it leaves its second half on a line of its own. */
    if (!in_response && head->field_count > 0 &&
        may_be_secret(head->fields[head->field_count - 1].name)) {
        size_t colon = slice_find(line, ':');
        line.len = colon < line.len ? colon : 0;
    }
    return blame(head, line, fault);
}

/* `lines` ends with the empty one. */
static const char *parse_fields(struct head *head, struct slice lines, bool in_response)
{
    head->field_count = 0;
    head->present = 0;
    while (lines.len != 2 || lines.ptr[0] != '\r') {
        struct field surplus;
        struct field *field =
            head->field_count < MAX_FIELDS ? &head->fields[head->field_count] : &surplus;
        if (!field_take_regular(&lines, field)) {
            if (slice_find(lines, '\n') == lines.len - 1) {
                head->irregular = true;
                return in_response || lines.len == 1 ? NULL : "the head ends with a stray CR";
            }
            const char *fault = take_irregular(head, &lines, field, in_response);
            if (fault)
                return fault;
            if (field->name.len == 0)
                continue;
        }
        if (field == &surplus)
            return too_many_fields;
        head->present |= 1U << field->id;
        head->field_count++;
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

static const char not_a_length[] = "Content-Length is not a number";

/* Repeats must agree. A response's "5," or "5; charset=utf-8" is 5. */
static const char *read_length_field(struct head *head, struct slice list, bool in_response)
{
    bool last;
    do {
        last = slice_find(list, ',') == list.len;
        struct slice item = slice_trim(slice_split(&list, ','));
        uint64_t length;
        if (!slice_to_number(item, &length)) {
            head->irregular = true;
            if (in_response && item.len == 0 && head->has_length)
                continue;
            if (!in_response || !slice_to_number(slice_trim(slice_split(&item, ';')), &length))
                return not_a_length;
        }
        if (head->has_length && length != head->length)
            return "it has Content-Length values that differ";
        head->irregular |= head->has_length;
        head->has_length = true;
        head->length = length;
    } while (!last);
    return NULL;
}

static const char *read_length(struct head *head, bool in_response)
{
    head->has_length = false;
    head->length = 0;
    for (size_t i = 0; head_has(head, FIELD_CONTENT_LENGTH) && i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        const char *fault = field->id == FIELD_CONTENT_LENGTH
                                ? read_length_field(head, field->value, in_response)
                                : NULL;
        if (fault)
            return blame_field(head, field, fault);
    }
    return NULL;
}

static const char unknown_coding[] = "Transfer-Encoding is not exactly chunked";

static bool is_plainly_chunked(const struct head *head)
{
    return head_count(head, FIELD_TRANSFER_ENCODING) == 1 &&
           slice_equal_nocase(head_value(head, FIELD_TRANSFER_ENCODING), SLICE("chunked"));
}

static const char *read_request_framing(struct head *head)
{
    const char *fault = read_length(head, false);
    if (fault)
        return fault;
    head->framing = head->has_length ? FRAMING_LENGTH : FRAMING_NONE;
    if (!head_has(head, FIELD_TRANSFER_ENCODING))
        return NULL;
    if (head->has_length)
        return "it has both Transfer-Encoding and Content-Length";
    if (head->http10)
        return "it is HTTP/1.0, yet has Transfer-Encoding";
    head->framing = FRAMING_CHUNKED;
    return is_plainly_chunked(head) ? NULL : unknown_coding;
}

/* Some servers put a name from mail here, or a character set. */
static bool changes_nothing(struct slice coding)
{
    static const char *const names[] = {"identity", "none", "binary", "8bit", "7bit", "utf-8"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (slice_equal_nocase(coding, slice_of(names[i])))
            return true;
    }
    return false;
}

/* However often it says chunked, the body is chunked once. Other codings must change nothing. */
static const char *read_irregular_codings(struct head *head)
{
    head->irregular = true;
    for (const struct field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        struct slice list = field->value;
        for (struct slice item; field->id == FIELD_TRANSFER_ENCODING && list_next(&list, &item);) {
            struct slice coding = slice_trim(slice_split(&item, ';'));
            if (slice_equal_nocase(coding, SLICE("chunked")))
                head->framing = FRAMING_CHUNKED;
            else if (!changes_nothing(coding))
                return blame_field(head, field, unknown_coding);
        }
    }
    head->has_length = head->framing == FRAMING_LENGTH;
    head->length = head->has_length ? head->length : 0;
    return NULL;
}

static const char *choose_response_framing(struct head *head, bool answers_head)
{
    bool has_coding = head_has(head, FIELD_TRANSFER_ENCODING);
    bool never_has_body = head->status < 200 || head->status == 204;
    if (never_has_body || head->status == 304 || answers_head) {
        head->framing = FRAMING_NONE;
        head->irregular |= has_coding && (head->has_length || head->http10);
        /* A server that announces a body here may well send one, late. */
        if (never_has_body && (head->length > 0 || has_coding)) {
            head->irregular = true;
            head->has_length = false;
        }
        return NULL;
    }
    head->framing = head->has_length ? FRAMING_LENGTH : FRAMING_UNTIL_CLOSE;
    if (!has_coding)
        return NULL;
    if (head->has_length || head->http10 || !is_plainly_chunked(head))
        return read_irregular_codings(head);
    head->framing = FRAMING_CHUNKED;
    return NULL;
}

static const char *read_response_framing(struct head *head, bool answers_head)
{
    const char *length_fault = read_length(head, true);
    if (length_fault && length_fault != not_a_length)
        return length_fault;
    head->has_length = head->has_length && !length_fault;
    const char *fault = choose_response_framing(head, answers_head);
    /* A length that can't be read matters only if nothing else says where the body ends. */
    return fault || head->framing != FRAMING_UNTIL_CLOSE ? fault : length_fault;
}

/* Whole heads */

static const char too_large[] = "the head is too large (limits.max_header_size)";
static const char first_line_too_long[] = "the first line is too long (limits.max_header_size)";

/* Sets `whole` if the head is. The first line is judged as soon as it has come. */
static const char *parse_head(struct head *head, struct head_input input, bool is_response,
                              struct slice *whole)
{
    struct slice bytes = slice_first(input.bytes, input.limit);
    bool first_line_judged = *input.scanned > 0;
    bool ended = scan_to_end(bytes, input.scanned);
    if (ended)
        *whole = bytes = slice_first(bytes, *input.scanned);

    const char *fault = NULL;
    if (ended || (!first_line_judged && *input.scanned > 0)) {
        struct slice line = slice_split(&bytes, '\n');
        /* A request line is never quoted: with a raw space, no mask could tell where its query
         * ends. */
        if (!is_response)
            fault = parse_request_line(head, line);
        else if ((fault = parse_status_line(head, line)))
            blame(head, line, fault);
    }
    if (!fault && !ended && input.bytes.len >= input.limit)
        fault = *input.scanned > 0 ? too_large : first_line_too_long;
    if (fault || ended)
        *input.scanned = 0;
    if (fault || !ended)
        return fault;

    fault = parse_fields(head, bytes, is_response);
    return fault ? fault : read_connection(head);
}

static void describe(struct failure *failure, enum error_type type, const char *kind,
                     const char *fault, struct slice line)
{
    char quoted[QUOTED_LINE_SIZE];
    failure_set(failure, type, "bad %s: %s%s%s", kind, fault, line.len > 0 ? ": " : "",
                line.len > 0 ? quote_line(line, quoted) : "");
}

enum parse_result request_parse(struct head *head, struct head_input input, struct failure *failure)
{
    struct slice whole = head->text = SLICE("");
    const char *fault = input.bytes.len > 0 && !is_token_byte(input.bytes.ptr[0])
                            ? "it does not start with a method"
                            : parse_head(head, input, false, &whole);
    if (!fault && whole.len == 0)
        return PARSE_MORE;
    if (!fault && !(fault = read_request_framing(head))) {
        head->text = whole;
        head->irregular = false;
        return PARSE_DONE;
    }

    describe(failure, ERROR_HTTP_REQUEST_ERROR, "request", fault, head->text);
    if (fault == first_line_too_long)
        failure->status = 414;
    else if (fault == too_large || fault == too_many_fields)
        failure->status = 431;
    return PARSE_FAILED;
}

enum parse_result response_parse(struct head *head, struct head_input input, bool answers_head,
                                 struct failure *failure)
{
    struct slice start = slice_first(input.bytes, MIN(input.limit, 5));
    if (!starts_with_protocol(start) && !slice_starts_nocase(SLICE("HTTP/"), start)) {
        *input.scanned = 0;
        char quoted[QUOTED_LINE_SIZE];
        failure_set(failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "bad response: it is not HTTP, but starts with %s; check the port, and whether "
                    "it expects TLS (scheme)",
                    quote_line(slice_split(&input.bytes, '\n'), quoted));
        return PARSE_FAILED;
    }
    struct slice whole = head->text = SLICE("");
    const char *fault = parse_head(head, input, true, &whole);
    if (!fault && whole.len == 0)
        return PARSE_MORE;
    if (!fault && !(fault = read_response_framing(head, answers_head))) {
        head->text = whole;
        head->keep_alive &= !head->irregular && head->framing != FRAMING_UNTIL_CLOSE;
        return PARSE_DONE;
    }

    enum error_type type = ERROR_HTTP_PROTOCOL_ERROR;
    if (fault == first_line_too_long || fault == too_large || fault == too_many_fields)
        type = ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE;
    else if (fault == unknown_coding)
        type = ERROR_HTTP_RESPONSE_TRANSFER_CODING;
    describe(failure, type, "response", fault, head->text);
    return PARSE_FAILED;
}
