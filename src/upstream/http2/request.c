/* Gives a request to nghttp2, which makes frames of it. */
#include <assert.h>

#include "upstream/http2/stream.h"

/* HPACK readers take no longer field, and end the whole connection over one. */
#define LONGEST_FIELD (64 * KIB)

static ssize_t provide_body(nghttp2_session *session, int32_t id, uint8_t *into, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)source, (void)context;
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream || stream->call->attempt.sending == SENDING_FAILED)
        return NGHTTP2_ERR_DEFERRED; /* until its reset has been sent */
    struct call *call = stream->call;
    struct slice data = slice_first(call_unsent(call), room);
    memcpy(into, data.ptr, data.len);
    call->attempt.sent += data.len;
    call->attempt.sending = call_unsent(call).len == 0 ? SENDING_CAUGHT_UP : SENDING_BEHIND;
    if (call_request_sent(call)) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (h2_submit_trailers(session, id, buf_slice(&call->trailers)))
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    } else if (data.len == 0) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    call_note_progress(call);
    task_wake(call->plan.owner);
    return (ssize_t)data.len;
}

static bool is_too_long(const nghttp2_nv *pairs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (MAX(pairs[i].namelen, pairs[i].valuelen) > LONGEST_FIELD)
            return true;
    }
    return false;
}

bool h2_stream_submit(struct h2_stream *stream)
{
    assert(stream->id == 0);
    const struct call *call = stream->call;
    const struct request *request = &call->request;
    bool https = call->attempt.conn->route->destination.https;
    nghttp2_nv pairs[MAX_FIELDS + 8];
    pairs[0] = h2_pair(SLICE(":method"), request_method(request));
    pairs[1] = h2_pair(SLICE(":scheme"), https ? SLICE("https") : SLICE("http"));
    pairs[3] = h2_pair(SLICE(":path"), request_path(request));
    size_t count = 4;
    struct slice fields = request_fields(request);
    for (struct field field; packed_field_next(&fields, &field);) {
        if (field.id == FIELD_HOST)
            pairs[2] = h2_pair(SLICE(":authority"), field.value);
        else
            pairs[count++] = h2_pair(field.name, field.value);
    }
    if (request->takes_trailers)
        pairs[count++] = h2_pair(SLICE("te"), SLICE("trailers"));
    if (is_too_long(pairs, count)) {
        h2_stream_fail(stream, LOSS_FINAL, ERROR_HTTP_REQUEST_ERROR, "the request was not sent",
                       "a header is over HTTP/2's limit of 64 KiB (http_version)");
        stream->failure.status = 431;
        return true;
    }

    const nghttp2_data_provider provider = {.read_callback = provide_body};
    bool has_body =
        !call->request_ended || call->body_size > 0 || request->framing == FRAMING_CHUNKED;
    int32_t id = nghttp2_submit_request(stream->session, NULL, pairs, count,
                                        has_body ? &provider : NULL, stream);
    stream->id = stream->window.stream_id = MAX(id, 0);
    return id > 0;
}
