/* Gives a request to nghttp2, which makes frames of it. */
#include "upstream/http2/stream.h"

/* nghttp2 copies both, and puts the name in lower case. */
static nghttp2_nv pair(struct slice name, struct slice value)
{
    return (nghttp2_nv){(uint8_t *)name.ptr, (uint8_t *)value.ptr, name.len, value.len, 0};
}

static bool submit_trailers(const struct h2_stream *stream)
{
    struct slice trailers = buf_slice(&stream->transfer->trailers);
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
    if (!stream || stream->transfer->attempt.send_failed)
        return NGHTTP2_ERR_DEFERRED; /* until its reset has been sent */
    struct transfer *transfer = stream->transfer;
    struct slice data = slice_first(transfer_unsent(transfer), room);
    memcpy(into, data.ptr, data.len);
    transfer->attempt.sent += data.len;
    transfer->attempt.caught_up = transfer_unsent(transfer).len == 0;
    if (transfer->attempt.caught_up && transfer->request_ended) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (buf_len(&transfer->trailers) > 0 && submit_trailers(stream))
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    } else if (data.len == 0) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    transfer_note_progress(transfer);
    task_wake(transfer->owner);
    return (ssize_t)data.len;
}

bool h2_stream_submit(struct h2_stream *stream)
{
    const struct transfer *transfer = stream->transfer;
    const struct request *request = &transfer->request;
    bool https = transfer->attempt.conn->route->destination.https;
    nghttp2_nv pairs[MAX_FIELDS + 8];
    pairs[0] = pair(SLICE(":method"), request_method(request));
    pairs[1] = pair(SLICE(":scheme"), https ? SLICE("https") : SLICE("http"));
    pairs[3] = pair(SLICE(":path"), request_path(request));
    size_t count = 4;
    struct slice fields = request_fields(request);
    for (struct field field; packed_field_next(&fields, &field);) {
        if (field.id == FIELD_HOST)
            pairs[2] = pair(SLICE(":authority"), field.value);
        else
            pairs[count++] = pair(field.name, field.value);
    }
    if (request->takes_trailers)
        pairs[count++] = pair(SLICE("te"), SLICE("trailers"));

    const nghttp2_data_provider provider = {.read_callback = provide_body};
    bool has_body =
        !transfer->request_ended || transfer->body_size > 0 || request->framing == FRAMING_CHUNKED;
    int32_t id = nghttp2_submit_request(stream->session, NULL, pairs, count,
                                        has_body ? &provider : NULL, stream);
    stream->id = stream->window.stream_id = MAX(id, 0);
    return id > 0;
}
