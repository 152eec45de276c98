#include "http/body.h"

#include "http/field.h"
#include "http/mask.h"
#include "http/writer.h"

/* What stands in place of a chunk line may be data, so little of it is shown. */
#define QUOTED_OF_CHUNK_LINE 32
#define BODY_READ (64 * KIB)
/* With a partial chunk or a replay window before it, that fills a block of 256 KiB. */
#define LONG_BODY_READ (192 * KIB)
#define LONGEST_CHUNK_END 4
#define LONGEST_SIMPLE_SIZE 6 /* in digits */

const char trailers_too_large[] = "the trailers are larger than 16 KiB";

void body_start(struct body *body, enum framing framing, uint64_t length)
{
    *body = (struct body){.framing = framing, .state = BODY_IN_DATA};
    if (framing == FRAMING_CHUNKED)
        body->state = BODY_AT_CHUNK_LINE;
    else if (framing == FRAMING_UNTIL_CLOSE)
        body->remaining = UINT64_MAX;
    else if (framing == FRAMING_LENGTH && length > 0)
        body->remaining = length;
    else
        body->state = BODY_DONE;
}

void body_start_response(struct body *body, const struct head *head)
{
    body_start(body, head->framing, head->length);
    body->lenient = true;
    body->irregular = head->irregular;
}

void body_skip(struct body *body, size_t len)
{
    body->remaining -= len;
    if (body->remaining == 0)
        body->state = body->framing == FRAMING_CHUNKED ? BODY_AFTER_CHUNK : BODY_DONE;
}

/* Each piece wakes its receiver. Large ones need room for many to stall while they hold one. */
size_t body_read_size(const struct body *body, const struct buf *input)
{
    bool has_room = budget_spare(&input->store->budget, 0) >= 128 * LONG_BODY_READ;
    bool may_be_long = body->framing == FRAMING_CHUNKED || body->remaining > BODY_READ;
    return has_room && may_be_long ? LONG_BODY_READ : BODY_READ;
}

static int hex_value(char byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    byte = ascii_lower(byte);
    return byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : -1;
}

static const char *parse_chunk_size(struct body *body, struct slice line)
{
    uint64_t *size = &body->remaining;
    size_t digits = 0;
    for (*size = 0; digits < line.len && hex_value(line.ptr[digits]) >= 0; digits++) {
        if (*size > INT64_MAX >> 4)
            return "a chunk size is too large";
        *size = *size << 4 | (uint64_t)hex_value(line.ptr[digits]);
    }
    struct slice extensions = slice_trim(slice_from(line, digits));
    if (digits == 0 || (extensions.len > 0 && extensions.ptr[0] != ';'))
        return "a chunk size is not a hexadecimal number";
    for (size_t i = 0; i < extensions.len; i++) {
        if ((uint8_t)extensions.ptr[i] >= ' ' || extensions.ptr[i] == '\t')
            continue;
        /* Some readers would end the line at a CR. */
        if (!body->lenient || extensions.ptr[i] == '\r')
            return "a chunk extension holds a control character";
        body->irregular = true;
    }
    return NULL;
}

/* Unlike its head's, a request's lines must end with CRLF here: readers disagree on a bare LF. */
static const char *strip_cr(struct body *body, struct slice *line)
{
    size_t count = 0;
    while (count < line->len && line->ptr[line->len - 1 - count] == '\r')
        count++;
    line->len -= count;
    if (count == 1)
        return NULL;
    body->irregular = true;
    return body->lenient ? NULL : "a line of the chunked body ends with a bare LF or a stray CR";
}

static const char *read_chunk_line(struct body *body, struct slice input, struct body_piece *piece)
{
    input = slice_first(input, MAX_CHUNK_LINE);
    struct slice line = slice_first(input, slice_find(input, '\n'));
    if (line.len == input.len)
        return input.len == MAX_CHUNK_LINE ? "a chunk line is longer than 4 KiB" : NULL;
    piece->consumed = line.len + 1;
    const char *fault = strip_cr(body, &line);
    if (fault || (fault = parse_chunk_size(body, line))) {
        piece->data = line;
        return fault;
    }
    body->state = body->remaining > 0 ? BODY_IN_DATA : BODY_AT_TRAILERS;
    return NULL;
}

static const char *read_chunk_end(struct body *body, struct slice input, struct body_piece *piece)
{
    size_t crs = 0;
    while (crs < input.len && crs < LONGEST_CHUNK_END - 1 && input.ptr[crs] == '\r')
        crs++;
    if (crs == input.len)
        return NULL;
    if (input.ptr[crs] != '\n' || (crs != 1 && !body->lenient))
        return "a chunk is not followed by CRLF";
    body->irregular |= crs != 1;
    piece->consumed = crs + 1;
    body->state = BODY_AT_CHUNK_LINE;
    return NULL;
}

/* Here `remaining` counts the bytes of the lines already checked. */
static const char *read_trailers(struct body *body, struct slice input, struct body_piece *piece)
{
    input = slice_first(input, MAX_TRAILERS);
    for (;;) {
        struct slice rest = slice_from(input, body->remaining);
        struct slice line = slice_first(rest, slice_find(rest, '\n'));
        if (line.len == rest.len)
            return input.len == MAX_TRAILERS ? trailers_too_large : NULL;
        size_t size = line.len + 1;
        const char *fault = strip_cr(body, &line);
        if (fault)
            return fault;
        if (line.len == 0) {
            piece->trailers = slice_first(input, body->remaining);
            piece->consumed = body->remaining + size;
            body->remaining = 0;
            body->state = BODY_DONE;
            return NULL;
        }
        struct field field;
        if (!field_take_regular(&(struct slice){line.ptr, size}, &field)) {
            if (!body->lenient && (fault = field_mend(&field, line, false)))
                return fault;
            body->irregular = true;
        }
        body->remaining += size;
    }
}

const char *body_read(struct body *body, struct slice input, struct body_piece *piece)
{
    *piece = (struct body_piece){.data = SLICE(""), .trailers = SLICE("")};
    switch (body->state) {
    case BODY_IN_DATA:
        piece->data = slice_first(input, body->remaining);
        piece->consumed = piece->data.len;
        body_skip(body, piece->consumed);
        return NULL;
    case BODY_AFTER_CHUNK:
        return read_chunk_end(body, input, piece);
    case BODY_AT_CHUNK_LINE:
        return read_chunk_line(body, input, piece);
    case BODY_AT_TRAILERS:
        return read_trailers(body, input, piece);
    case BODY_DONE:
        break;
    }
    return NULL;
}

/* The data of a whole chunk with no extension, leading zero or odd line end. Empty otherwise. */
static inline struct slice simple_chunk(struct slice input)
{
    size_t digits = 0, size = 0;
    for (; digits < MIN(input.len, LONGEST_SIMPLE_SIZE) && hex_value(input.ptr[digits]) >= 0;
         digits++)
        size = size << 4 | (size_t)hex_value(input.ptr[digits]);
    if (size == 0 || input.ptr[0] == '0' || input.len < digits + size + 4)
        return SLICE("");
    const char *data = input.ptr + digits + 2;
    bool has_line_ends = memcmp(data - 2, "\r\n", 2) == 0 && memcmp(data + size, "\r\n", 2) == 0;
    return (struct slice){data, has_line_ends ? size : 0};
}

/* What follows the chunk that has this data. */
static struct slice after_chunk(struct slice input, struct slice data)
{
    return slice_from(input, (size_t)(data.ptr - input.ptr) + data.len + 2);
}

bool body_read_chunks(struct body *body, struct slice input, struct body_piece *piece)
{
    if (body->state != BODY_AT_CHUNK_LINE)
        return false;
    size_t size = 0;
    struct slice rest = input;
    for (struct slice data; (data = simple_chunk(rest)).len > 0; rest = after_chunk(rest, data))
        size += data.len;
    if (size > 0 && slice_starts_nocase(rest, SLICE("0\r\n\r\n"))) {
        rest = slice_from(rest, strlen("0\r\n\r\n"));
        body->state = BODY_DONE;
    }
    struct slice run = slice_first(input, input.len - rest.len);
    *piece = (struct body_piece){
        .consumed = run.len, .data = run, .framing = run.len - size, .trailers = SLICE("")};
    return size > 0;
}

void body_join_chunks(struct body_piece *piece, char *bytes)
{
    struct slice rest = piece->data, first = simple_chunk(rest);
    char *end = bytes + (first.ptr - rest.ptr) + first.len;
    rest = after_chunk(rest, first);
    for (struct slice data; (data = simple_chunk(rest)).len > 0; rest = after_chunk(rest, data)) {
        memmove(end, data.ptr, data.len);
        end += data.len;
    }
    piece->data = (struct slice){first.ptr, piece->data.len - piece->framing};
    piece->framing = 0;
}

void body_failure(struct failure *failure, const char *fault, const struct body_piece *piece)
{
    char quoted[QUOTED_LINE_SIZE];
    struct slice line = slice_first(piece->data, QUOTED_OF_CHUNK_LINE);
    failure_set(failure,
                fault == trailers_too_large ? ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE
                                            : ERROR_HTTP_PROTOCOL_ERROR,
                "bad response: %s%s%s", fault, line.len > 0 ? ": " : "",
                line.len > 0 ? quote_line(line, quoted) : "");
}

bool trailer_next(struct slice *trailers, struct field *field)
{
    while (trailers->len > 0) {
        if (!field_mend(field, take_folded_line(trailers), true) && field->name.len > 0 &&
            !field->hop_by_hop && field->id != FIELD_CONTENT_LENGTH && field->id != FIELD_HOST)
            return true;
    }
    return false;
}

void body_write_chunk_line(struct buf *out, size_t size)
{
    char line[2 * sizeof(size) + 2];
    size_t first = sizeof(line) - 2;
    mempcpy(line + first, "\r\n", 2);
    for (; size > 0; size >>= 4)
        line[--first] = "0123456789abcdef"[size & 15];
    buf_append(out, (struct slice){line + first, sizeof(line) - first});
}

void body_write(struct buf *out, enum framing framing, struct slice data)
{
    if (framing != FRAMING_CHUNKED || data.len == 0) {
        buf_append(out, data);
        return;
    }
    body_write_chunk_line(out, data.len);
    buf_append(out, data);
    buf_append(out, SLICE("\r\n"));
}

void body_write_end(struct buf *out, enum framing framing, struct slice trailers)
{
    if (framing != FRAMING_CHUNKED)
        return;
    buf_append(out, SLICE("0\r\n"));
    for (struct field field; trailer_next(&trailers, &field);)
        write_parsed_field(out, &field);
    buf_append(out, SLICE("\r\n"));
}
