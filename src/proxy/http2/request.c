/* Checks the frames of an app's request, and hands them on as a head and a body. */
#include "proxy/request.h"

#include "http/field.h"
#include "proxy/http2/state.h"

/* A field counts for as much as its line would in HTTP/1. */
#define LINE_OVERHEAD (sizeof(": \r\n") - 1)

static const char body_too_long[] = "it has more data than its Content-Length";

/* Receiving */

static void refuse_as_too_large(struct app_stream *stream)
{
    struct failure failure;
    failure_set_bad_request(&failure, "the head is too large (limits.max_header_size)");
    failure.status = 431;
    app_stream_end_head(stream, &failure);
}

void app_request_take_field(struct app_stream *stream, struct slice name, struct slice value)
{
    const struct client *client = stream->channel.client;
    if (slice_equal(name, SLICE(":method")))
        stream->is_head = slice_equal(value, SLICE("HEAD"));
    stream->head_size += name.len + value.len + LINE_OVERHEAD;
    if (stream->head_size > client_limits(client)->max_header_size) {
        refuse_as_too_large(stream);
    } else if (!budget_admits(client_budget(client), stream->head_size)) {
        struct failure failure;
        request_fail_for_memory(&failure);
        app_stream_end_head(stream, &failure);
    } else {
        packed_field_add(&stream->fields, &(struct field){name, value, .id = field_identify(name)});
    }
}

void app_request_take_trailer(struct app_stream *stream, struct slice name, struct slice value)
{
    struct channel *channel = &stream->channel;
    if (channel->fault)
        return;
    channel->fault = h2_check_field(&(struct field){name, value, .id = field_identify(name)});
    if (buf_len(&stream->trailers_in) + name.len + value.len + LINE_OVERHEAD > MAX_TRAILERS)
        channel->fault = trailers_too_large;
    if (!channel->fault)
        write_field(&stream->trailers_in, name, value);
}

void app_request_take_data(struct app_stream *stream, struct slice data)
{
    struct window *window = &stream->window;
    if (!window->windows)
        return;
    stream->received += data.len;
    buf_append(&stream->input, data);
    window_note_data(window, data.len, task_now(&stream->task));
    stream->h2->overrun += MIN(data.len, window->held - MIN(window->size, window->held));
    if (stream->phase == STREAM_FINISHING)
        app_request_consume(&stream->channel, &(struct body_piece){.consumed = data.len});
    task_wake(&stream->task);
}

void app_request_end_frame(struct app_stream *stream, const nghttp2_frame *frame)
{
    bool has_fields = frame->hd.type == NGHTTP2_HEADERS;
    bool is_head = has_fields && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
    stream->last_input = stream->channel.client->last_input;
    stream->end_received = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (stream->phase == STREAM_IN_HEAD)
        app_stream_end_head(stream, NULL);
    if (stream->end_received) {
        window_close(&stream->window);
    } else if (is_head) {
        window_open(&stream->window, &stream->h2->windows);
        stream->window.stream_id = stream->id;
    } else if (has_fields) {
        stream->channel.fault = "its trailers do not end it";
    }
    if (!is_head)
        task_wake(&stream->task);
}

/* The head. These return NULL, or a phrase that names the fault. */

struct pseudo_headers {
    struct slice method, scheme, authority, path;
};

static const char *take_pseudo_header(struct pseudo_headers *pseudo, const struct field *field)
{
    struct slice *place = slice_equal(field->name, SLICE(":method"))      ? &pseudo->method
                          : slice_equal(field->name, SLICE(":scheme"))    ? &pseudo->scheme
                          : slice_equal(field->name, SLICE(":authority")) ? &pseudo->authority
                          : slice_equal(field->name, SLICE(":path"))      ? &pseudo->path
                                                                          : NULL;
    if (!place || place->ptr)
        return "a pseudo-header is unknown, or is repeated";
    for (size_t i = 0; i < field->value.len; i++) {
        if ((uint8_t)field->value.ptr[i] <= ' ' || field->value.ptr[i] == 0x7f)
            return "a pseudo-header holds a raw space or a control character";
    }
    *place = field->value;
    return NULL;
}

static const char *take_request_line(struct head *head, const struct pseudo_headers *pseudo)
{
    if (pseudo->method.len == 0 || token_length(pseudo->method) < pseudo->method.len)
        return "the method is not a token";
    head->method = pseudo->method;
    head->target = pseudo->path;
    if (is_connect(head))
        return "CONNECT inside an intercepted connection";
    if (pseudo->scheme.len == 0 || pseudo->path.len == 0 ||
        (pseudo->path.ptr[0] != '/' && !slice_equal(pseudo->path, SLICE("*"))))
        return "it lacks a :scheme, or a :path that starts with /";
    if (pseudo->authority.ptr)
        head_add(head, &(struct field){SLICE("host"), pseudo->authority, .id = FIELD_HOST});
    return NULL;
}

static const char *take_header(struct head *head, struct field *field)
{
    const char *fault = h2_check_field(field);
    if (fault)
        return fault;
    if (field->id == FIELD_HOST && head_has(head, FIELD_HOST))
        return slice_equal_nocase(field->value, head_value(head, FIELD_HOST))
                   ? NULL
                   : "its Host differs from its :authority";
    if (field->id == FIELD_CONTENT_LENGTH) {
        uint64_t length;
        if (!slice_to_number(field->value, &length) || (head->has_length && length != head->length))
            return "Content-Length is not one number";
        head->has_length = true;
        head->length = length;
    }
    if (head->field_count == MAX_FIELDS)
        return "it has more than 512 header lines";
    field->hop_by_hop = field_is_hop_by_hop(field->id);
    head_add(head, field);
    return NULL;
}

static void describe_body(struct app_stream *stream, struct head *head)
{
    bool is_empty = stream->end_received && stream->received == 0 && !stream->channel.fault &&
                    buf_len(&stream->trailers_in) == 0;
    head->framing = head->has_length ? FRAMING_LENGTH : is_empty ? FRAMING_NONE : FRAMING_CHUNKED;
    if (head->framing != FRAMING_CHUNKED)
        stream->length = head->length;
    stream->channel.request_ended = stream->length == 0;
    stream->expects_continue = head_has(head, FIELD_EXPECT);
}

const char *app_request_read_head(struct app_stream *stream, struct head *head)
{
    memset(head, 0, offsetof(struct head, fields));
    head->text = buf_slice(&stream->fields);
    head->keep_alive = true;
    struct pseudo_headers pseudo = {0};
    const char *fault = NULL;
    struct slice rest = head->text;
    struct field field;
    for (struct slice next = rest;
         !fault && packed_field_next(&next, &field) && field.name.len && field.name.ptr[0] == ':';
         rest = next)
        fault = take_pseudo_header(&pseudo, &field);
    fault = fault ? fault : take_request_line(head, &pseudo);
    while (!fault && packed_field_next(&rest, &field))
        fault = take_header(head, &field);
    if (fault)
        return fault;
    describe_body(stream, head);
    return stream->received > stream->length ? body_too_long : NULL;
}

/* The body */

enum body_news app_request_read_body(struct channel *channel, struct body_piece *piece,
                                     bool may_read)
{
    (void)may_read;
    struct app_stream *stream = app_stream_of(channel);
    if (stream->received > stream->length)
        channel->fault = body_too_long;
    if (channel->fault)
        return BODY_MALFORMED;
    if (stream->gone && !stream->end_received)
        return BODY_LOST;
    if (stream->end_received && stream->length != UINT64_MAX && stream->received < stream->length)
        return BODY_ENDED_SHORT;
    struct slice data = buf_slice(&stream->input);
    /* The last byte waits for END_STREAM, or the upstream would act on a request that may yet fail.
     */
    if (!stream->end_received && data.len > 0 && stream->received == stream->length)
        data.len--;
    if (!stream->end_received && data.len == 0)
        return BODY_WAITS;
    size_t most = buf_allowance(&stream->input, CALL_WINDOW);
    channel->request_ended = stream->end_received && data.len <= most;
    data = slice_first(data, most);
    *piece = (struct body_piece){
        .consumed = data.len,
        .data = data,
        .trailers = channel->request_ended ? buf_slice(&stream->trailers_in) : SLICE("")};
    return BODY_PIECE;
}

void app_request_consume(struct channel *channel, const struct body_piece *piece)
{
    struct app_stream *stream = app_stream_of(channel);
    buf_consume(&stream->input, piece->consumed);
    if (window_note_read(&stream->window, piece->consumed, task_now(&stream->task)))
        task_wake(&channel->client->task);
}
