/* A request, from HTTP/1.1 text to HTTP/2 frames. */
#include "upstream/h2_stream.h"

/* nghttp2 copies both, and puts the name in lower case. */
static nghttp2_nv pair(struct slice name, struct slice value)
{
    return (nghttp2_nv){(uint8_t *)name.ptr, (uint8_t *)value.ptr, name.len, value.len, 0};
}

static bool submit_trailers(const struct h2_stream *stream, struct slice trailers)
{
    nghttp2_nv *pairs = xcalloc(trailers.len / 4 + 1, sizeof(*pairs)); /* "a:\r\n" at least */
    size_t count = 0;
    for (struct field field; trailer_next(&trailers, &field);)
        pairs[count++] = pair(field.name, field.value);
    bool submitted =
        count > 0 && !nghttp2_submit_trailer(stream->session, stream->id, pairs, count);
    free(pairs);
    return submitted;
}

static ssize_t provide_body(nghttp2_session *session, int32_t id, uint8_t *into, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)source, (void)context;
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream)
        return NGHTTP2_ERR_DEFERRED; /* until its reset has been sent */
    struct transfer *transfer = stream->transfer;
    struct body *body = &stream->request_body;
    struct body_piece piece;
    size_t filled = 0;
    do {
        struct slice unsent = slice_from(buf_slice(&transfer->request), transfer->attempt.sent);
        body_read(body, body->state == BODY_IN_DATA ? slice_first(unsent, room - filled) : unsent,
                  &piece);
        memcpy(into + filled, piece.data.ptr, piece.data.len);
        filled += piece.data.len;
        transfer->attempt.sent += piece.consumed;
    } while (piece.consumed > 0 && !body_is_done(body));

    if (body_is_done(body)) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (piece.trailers.len > 0 && submit_trailers(stream, piece.trailers))
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    } else if (filled == 0) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    transfer->attempt.active_at = task_now(transfer->owner);
    task_wake(transfer->owner);
    return (ssize_t)filled;
}

/* The head is our own writing, so it needs splitting and no checking. */
static size_t translate_head(struct h2_stream *stream, nghttp2_nv *pairs)
{
    const struct transfer *transfer = stream->transfer;
    struct slice lines = slice_first(buf_slice(&transfer->request), transfer->head_size - 2);
    struct slice start = slice_split(&lines, '\n');
    bool https = transfer->attempt.conn->route->destination.https;
    pairs[0] = pair(SLICE(":method"), slice_split(&start, ' '));
    pairs[1] = pair(SLICE(":scheme"), https ? SLICE("https") : SLICE("http"));
    pairs[3] = pair(SLICE(":path"), slice_split(&start, ' '));

    size_t count = 4;
    uint64_t length = 0;
    while (lines.len > 0) {
        struct slice value = slice_split(&lines, '\n');
        struct slice name = slice_split(&value, ':');
        value = slice_trim(slice_first(value, value.len - 1));
        enum field_id id = field_identify(name);
        if (id == FIELD_CONTENT_LENGTH)
            slice_to_number(value, &length);
        if (id == FIELD_HOST)
            pairs[2] = pair(SLICE(":authority"), value);
        else if (!field_is_hop_by_hop(id))
            pairs[count++] = pair(name, value);
    }
    if (transfer->wants_trailers)
        pairs[count++] = pair(SLICE("te"), SLICE("trailers"));
    body_start(&stream->request_body, transfer->framing, length);
    return count;
}

bool h2_stream_open(struct h2_stream *stream, struct transfer *transfer, nghttp2_session *session)
{
    stream->transfer = transfer;
    stream->session = session;
    stream->heads = stream->fields = stream->trailers = stream->data =
        loop_buf(transfer->owner->loop);
    stream->length = -1;

    nghttp2_nv pairs[MAX_FIELDS + 8];
    size_t count = translate_head(stream, pairs);
    const nghttp2_data_provider provider = {.read_callback = provide_body};
    bool has_body = !body_is_done(&stream->request_body);
    stream->id =
        nghttp2_submit_request(session, NULL, pairs, count, has_body ? &provider : NULL, stream);
    transfer->attempt.sent = transfer->head_size;
    return stream->id > 0;
}

void h2_stream_resume(struct h2_stream *stream)
{
    if (stream->deferred && !stream->closed)
        nghttp2_session_resume_data(stream->session, stream->id);
    stream->deferred = false;
}

void h2_stream_close(struct h2_stream *stream)
{
    if (!stream->closed) {
        nghttp2_session_set_stream_user_data(stream->session, stream->id, NULL);
        nghttp2_submit_rst_stream(stream->session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_CANCEL);
    }
    buf_clear(&stream->heads);
    buf_clear(&stream->fields);
    buf_clear(&stream->trailers);
    buf_clear(&stream->data);
}
