/* A response, from HTTP/2 frames to HTTP/1.1 text. nghttp2 has already checked its form. */
#include "http/writer.h"
#include "upstream/h2_stream.h"

/* More often than nghttp2 would, so that most of the window stays open. */
#define WINDOW_UPDATE_STEP (H2_STREAM_WINDOW / 8)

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
        for (size_t i = 0; i < COUNT_OF(irregular); i++) {
            if (slice_equal_nocase(word, irregular[i]))
                memcpy(letters, irregular[i].ptr, word.len);
        }
    }
}

static void append_field(struct buf *out, struct slice name, struct slice value)
{
    size_t start = buf_len(out);
    write_field(out, name, slice_trim(value));
    capitalise(out->data + out->start + start, name.len);
}

bool h2_stream_take_field(struct h2_stream *stream, struct slice name, struct slice value)
{
    uint64_t number = 0;
    enum field_id id = field_identify(name);
    if (stream->has_final_head) {
        append_field(&stream->trailers, name, value);
        return buf_len(&stream->trailers) + 2 <= MAX_TRAILERS;
    }
    if (slice_equal(name, SLICE(":status"))) {
        slice_to_number(value, &number);
        stream->status = (unsigned)number;
    } else if (id == FIELD_CONTENT_LENGTH) {
        stream->length = slice_to_number(value, &number) ? (int64_t)number : -1;
    } else {
        stream->announces_trailers = stream->announces_trailers || id == FIELD_TRAILER;
        append_field(&stream->fields, name, value);
    }
    const struct config *config = stream->transfer->attempt.conn->route->config;
    return buf_len(&stream->heads) + buf_len(&stream->fields) <= config->limits.max_header_size;
}

static void write_head_start(struct h2_stream *stream, struct buf *out)
{
    write_status_line(out, stream->status, slice_of(status_reason(stream->status)));
    buf_append(out, buf_slice(&stream->fields));
    buf_clear(&stream->fields);
}

void h2_stream_end_fields(struct h2_stream *stream)
{
    if (stream->status >= 200) {
        stream->has_final_head = true;
        return;
    }
    write_head_start(stream, &stream->heads);
    buf_append(&stream->heads, SLICE("\r\n"));
}

/* Only a chunked body can carry trailers, so any sign of them outweighs a known length. */
static void give_final_head(struct h2_stream *stream, struct buf *out)
{
    const struct transfer *transfer = stream->transfer;
    bool bodiless = transfer->is_head || stream->status == 204 || stream->status == 304;
    bool trailers = stream->announces_trailers || buf_len(&stream->trailers) > 0 ||
                    (transfer->wants_trailers && !stream->ended);
    if (stream->length < 0 && stream->ended && !bodiless && buf_len(&stream->data) == 0)
        stream->length = 0;
    stream->framing = bodiless                         ? FRAMING_NONE
                      : stream->length < 0 || trailers ? FRAMING_CHUNKED
                                                       : FRAMING_LENGTH;
    write_head_start(stream, out);
    if (stream->framing == FRAMING_CHUNKED) {
        buf_append(out, SLICE("Transfer-Encoding: chunked\r\n"));
    } else if (stream->length >= 0) {
        buf_append(out, SLICE("Content-Length: "));
        buf_append_number(out, (uint64_t)stream->length);
        buf_append(out, SLICE("\r\n"));
    }
    buf_append(out, SLICE("\r\n"));
    stream->head_given = true;
}

/* Gives back all of the window that no byte still held accounts for, as padding uses it too. */
static void reopen_window(struct h2_stream *stream)
{
    int32_t used =
        nghttp2_session_get_stream_effective_recv_data_length(stream->session, stream->id);
    int32_t freed = used - (int32_t)buf_len(&stream->data);
    if (freed < (int32_t)WINDOW_UPDATE_STEP)
        return;
    nghttp2_submit_window_update(stream->session, NGHTTP2_FLAG_NONE, stream->id, freed);
    task_wake(&stream->transfer->attempt.conn->task);
}

static void give_data(struct h2_stream *stream, struct buf *out, size_t room)
{
    struct slice data = slice_first(buf_slice(&stream->data), room);
    /* The last byte waits for END_STREAM, or a reset after it would pass for a whole body. */
    if (stream->framing == FRAMING_LENGTH && !stream->ended)
        data = slice_first(data, (size_t)MAX(stream->length - 1, 0));
    if (data.len == 0)
        return;
    body_write(out, stream->framing, data);
    buf_consume(&stream->data, data.len);
    stream->length -= (int64_t)data.len;
    if (!stream->ended && !stream->closed)
        reopen_window(stream);
}

ssize_t h2_stream_receive(struct h2_stream *stream, size_t room)
{
    struct transfer *transfer = stream->transfer;
    struct buf *out = &transfer->response;
    size_t before = buf_len(out);
    buf_append(out, buf_slice(&stream->heads));
    buf_clear(&stream->heads);
    bool head_is_sound = stream->ended || (!stream->failure.type && stream->length != 0) ||
                         buf_len(&stream->data) > 0;
    if (stream->has_final_head && !stream->head_given && head_is_sound)
        give_final_head(stream, out);
    if (stream->head_given)
        give_data(stream, out, room);
    if (stream->ended && !stream->end_given && buf_len(&stream->data) == 0) {
        body_write_end(out, stream->framing, buf_slice(&stream->trailers));
        stream->end_given = true;
    }
    if (buf_len(out) > before)
        return (ssize_t)(buf_len(out) - before);
    if (!stream->failure.type)
        return IO_AGAIN;
    transfer->failure = stream->failure;
    transfer->attempt.loss = stream->status ? LOSS_FINAL : stream->loss;
    return IO_ERROR;
}
