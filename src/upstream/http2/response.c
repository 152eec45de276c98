/*
 * Checks a response's frames, and hands them on as a head and a body. nghttp2's own checks are off:
 * some of its versions end the whole connection over one bad response, or pass over a bad field.
 */
#include <assert.h>

#include "http/writer.h"
#include "upstream/http2/stream.h"

#define MOST_PER_PIECE (64 * KIB)

void h2_stream_fail(struct h2_stream *stream, enum loss loss, enum error_type type,
                    const char *cause, const char *detail)
{
    struct attempt *attempt = &stream->call->attempt;
    if (!call_request_sent(stream->call))
        attempt->sending = SENDING_FAILED;
    task_wake(stream->call->plan.owner);
    if (stream->phase == H2_ENDED || stream->failure.type)
        return;
    stream->loss = attempt->receiving == RECEIVED_NOTHING ? loss : LOSS_FINAL;
    failure_set(&stream->failure, type, "%s: %s", cause, detail);
}

static void reject(struct h2_stream *stream, enum error_type type, const char *fault)
{
    h2_stream_fail(stream, LOSS_FINAL, type, "bad HTTP/2 response", fault);
    nghttp2_submit_rst_stream(stream->session, NGHTTP2_FLAG_NONE, stream->id,
                              NGHTTP2_PROTOCOL_ERROR);
}

/* Receiving */

/* For old apps that look for one spelling: each word gets a capital, and these get their own. */
static void capitalise(char *name, size_t len)
{
    static const struct slice irregular[] = {
        {"ETag", 4}, {"WWW", 3}, {"MD5", 3}, {"XSS", 3}, {"UA", 2},        {"P3P", 3},
        {"DNS", 3},  {"DAV", 3}, {"CT", 2},  {"CF", 2},  {"RateLimit", 9}, {"SOAPAction", 10},
    };
    for (struct slice rest = {name, len}; rest.len > 0;) {
        struct slice word = slice_split(&rest, '-');
        char *letters = name + (word.ptr - name);
        if (word.len > 0 && letters[0] >= 'a' && letters[0] <= 'z')
            letters[0] -= 'a' - 'A';
#pragma GCC unroll 12
        for (size_t i = 0; i < COUNT_OF(irregular); i++) {
            if (slice_equal_nocase(word, irregular[i]))
                memcpy(letters, irregular[i].ptr, word.len);
        }
    }
}

/* These return NULL, or a phrase that names the fault. */

static const char *take_status(struct h2_stream *stream, const struct field *field)
{
    uint64_t status;
    if (!slice_equal(field->name, SLICE(":status")) || field->value.len != 3 ||
        !slice_to_number(field->value, &status) || status < 100 || status == 101)
        return "it does not start with a valid :status";
    stream->status = (unsigned)status;
    return NULL;
}

static const char *check_field(struct h2_stream *stream, const struct field *field)
{
    const char *fault = h2_check_field(field);
    uint64_t length;
    if (fault || field->id != FIELD_CONTENT_LENGTH || stream->phase != H2_AWAITING_HEAD)
        return fault;
    if (!slice_to_number(field->value, &length) ||
        (stream->length >= 0 && length != (uint64_t)stream->length))
        return "Content-Length is not one number";
    stream->length = (int64_t)length;
    return NULL;
}

void h2_stream_take_field(struct h2_stream *stream, struct slice name, struct slice value)
{
    const struct field field = {name, slice_trim(value), .id = field_identify(name)};
    const char *fault = stream->status ? check_field(stream, &field) : take_status(stream, &field);
    if (fault) {
        reject(stream, ERROR_HTTP_PROTOCOL_ERROR, fault);
    } else if (stream->phase == H2_AWAITING_HEAD) {
        capitalise(packed_field_add(&stream->heads, &field), name.len);
        size_t limit = stream->call->attempt.conn->route->config->limits.max_header_size;
        if (buf_len(&stream->heads) > limit || stream->fields++ > MAX_FIELDS)
            reject(stream, ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE,
                   "the head is too large (limits.max_header_size)");
    } else {
        size_t start = buf_len(&stream->trailers);
        write_field(&stream->trailers, name, field.value);
        capitalise(stream->trailers.data + start, name.len);
        if (buf_len(&stream->trailers) + 2 > MAX_TRAILERS)
            reject(stream, ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE, trailers_too_large);
    }
}

static bool is_bodiless(const struct h2_stream *stream)
{
    return stream->call->is_head || stream->status == 204 || stream->status == 304;
}

void h2_stream_take_data(struct h2_stream *stream, struct slice data)
{
    stream->received += data.len;
    if (stream->phase != H2_IN_BODY || is_bodiless(stream) ||
        stream->received > (uint64_t)stream->length) {
        reject(stream, ERROR_HTTP_PROTOCOL_ERROR, "it has more data than its head allows");
        return;
    }
    buf_append(&stream->data, data);
    window_note_data(&stream->window, data.len, task_now(stream->call->plan.owner));
}

static const char *end_frame(struct h2_stream *stream, bool has_fields, bool is_last)
{
    if (stream->phase == H2_AWAITING_HEAD) {
        if (!has_fields || !stream->status || (stream->status < 200 && is_last))
            return "it has no final head";
        /* The app has had ours, and at a second 100 some apps would send the body again. */
        if (stream->status == 100)
            buf_truncate(&stream->heads, stream->whole_heads);
        stream->whole_heads = buf_len(&stream->heads);
        if (stream->status >= 200) {
            stream->phase = H2_IN_BODY;
            window_note_head(&stream->window, is_last || is_bodiless(stream) ? 0 : stream->length);
        } else {
            stream->status = stream->fields = 0;
            stream->length = -1;
        }
    } else if (has_fields && !is_last) {
        return "its trailers do not end it";
    }
    if (is_last && !is_bodiless(stream) && stream->length > (int64_t)stream->received)
        return "it is shorter than its Content-Length";
    stream->phase = is_last ? H2_ENDED : stream->phase;
    return NULL;
}

void h2_stream_end_frame(struct h2_stream *stream, const nghttp2_frame_hd *frame)
{
    stream->call->attempt.receiving = MAX(stream->call->attempt.receiving, RECEIVING_HEAD);
    call_note_progress(stream->call);
    task_wake(stream->call->plan.owner);
    const char *fault =
        end_frame(stream, frame->type == NGHTTP2_HEADERS, frame->flags & NGHTTP2_FLAG_END_STREAM);
    if (fault)
        reject(stream, ERROR_HTTP_PROTOCOL_ERROR, fault);
    else if (stream->phase == H2_ENDED)
        window_close(&stream->window);
}

/* Handing on */

static void take_back(struct h2_stream *stream)
{
    if (stream->lender == &stream->heads)
        stream->whole_heads -= stream->lent;
    if (stream->lender == &stream->data) {
        /* The window may have been shut until now, so the upstream's silence starts here. */
        call_note_progress(stream->call);
        if (window_note_read(&stream->window, stream->lent, task_now(stream->call->plan.owner)))
            task_wake(&stream->call->attempt.conn->task);
    }
    if (stream->lender)
        buf_consume(stream->lender, stream->lent);
    stream->lender = NULL;
}

static enum parse_result wait_or_fail(struct h2_stream *stream)
{
    if (!stream->failure.type)
        return PARSE_MORE;
    stream->call->failure = stream->failure;
    stream->call->attempt.loss = stream->loss;
    return PARSE_FAILED;
}

/* Reads the first of the heads that have ended, and returns its size. */
static size_t unpack_head(const struct h2_stream *stream, struct head *head)
{
    struct slice rest = slice_first(buf_slice(&stream->heads), stream->whole_heads);
    struct field field = {0};
    uint64_t status = 0;
    packed_field_next(&rest, &field);
    slice_to_number(field.value, &status);
    memset(head, 0, offsetof(struct head, fields));
    head->status = (unsigned)status;
    head->reason = slice_of(status_reason(head->status));
    head->keep_alive = true;
    for (struct slice next = rest; packed_field_next(&next, &field) && field.name.ptr[0] != ':';
         rest = next) {
        field.hop_by_hop = field_is_hop_by_hop(field.id);
        head_add(head, &field);
    }
    return stream->whole_heads - rest.len;
}

/* In HTTP/1 only a body of unknown length can carry trailers, so they outweigh a length. */
static void describe_body(const struct h2_stream *stream, struct head *head)
{
    bool ended = stream->phase == H2_ENDED;
    bool trailers = head_has(head, FIELD_TRAILER) || buf_len(&stream->trailers) > 0 ||
                    (stream->call->request.takes_trailers && !ended);
    bool gains_length = ended && stream->received == 0 && head->field_count < MAX_FIELDS;
    head->length = (uint64_t)MAX(stream->length, 0);
    if (is_bodiless(stream)) {
        head->has_length = stream->length >= 0 && (stream->status != 204 || head->length == 0);
        return;
    }
    head->has_length = stream->call->request.from_http2
                           ? stream->length >= 0
                           : !trailers && (stream->length >= 0 || gains_length);
    head->framing = head->has_length && !trailers ? FRAMING_LENGTH : FRAMING_CHUNKED;
    if (head->has_length && stream->length < 0)
        head->fields[head->field_count++] =
            (struct field){SLICE("Content-Length"), SLICE("0"), .id = FIELD_CONTENT_LENGTH};
}

enum parse_result h2_read_head(struct call *call, struct head *head)
{
    assert(call->attempt.receiving <= RECEIVING_HEAD);
    struct h2_stream *stream = call->attempt.stream;
    take_back(stream);
    /* Some servers, such as nginx, ignore Expect over HTTP/2, and the app would wait in vain. */
    if (stream->whole_heads == 0 && call->awaits_continue && !stream->failure.type) {
        memset(head, 0, offsetof(struct head, fields));
        head->status = 100;
        head->reason = slice_of(status_reason(head->status));
        return PARSE_DONE;
    }
    if (stream->whole_heads == 0)
        return wait_or_fail(stream);
    size_t size = unpack_head(stream, head);
    if (head->status >= 200) {
        /* A head that is all there is to the app would pass for a whole response. */
        bool is_sound = stream->phase == H2_ENDED || buf_len(&stream->data) > 0 ||
                        (!stream->failure.type && stream->length != 0);
        if (!is_sound)
            return wait_or_fail(stream);
        describe_body(stream, head);
        call->attempt.status = head->status;
        bool has_body =
            head->framing == FRAMING_CHUNKED || (head->framing != FRAMING_NONE && head->length);
        call->attempt.receiving = has_body ? RECEIVING_BODY : RECEIVED_ALL;
    }
    stream->lender = &stream->heads;
    stream->lent = size;
    return PARSE_DONE;
}

enum parse_result h2_read_body(struct call *call, struct body_piece *piece)
{
    assert(call->attempt.receiving == RECEIVING_BODY);
    struct h2_stream *stream = call->attempt.stream;
    take_back(stream);
    struct slice data = buf_slice(&stream->data);
    bool ended = stream->phase == H2_ENDED;
    /* The last byte waits for END_STREAM, or a reset after it would pass for a whole body. */
    if (!ended && data.len > 0 && stream->received >= (uint64_t)stream->length)
        data.len--;
    if (!ended && data.len == 0)
        return wait_or_fail(stream);
    size_t most = buf_allowance(&stream->data, MOST_PER_PIECE);
    call->attempt.receiving = (ended && data.len <= most) ? RECEIVED_ALL : RECEIVING_BODY;
    data = slice_first(data, most);
    *piece = (struct body_piece){.consumed = data.len, .data = data, .trailers = SLICE("")};
    if (call->attempt.receiving == RECEIVED_ALL)
        piece->trailers = buf_slice(&stream->trailers);
    stream->lender = &stream->data;
    stream->lent = data.len;
    return PARSE_DONE;
}
