/* What nghttp2 reports of the frames that come and go. */
#include "upstream/http2/state.h"

/* The least that RFC 9113 recommends. A stream that turns out to be too many is sent again. */
#define ASSUMED_STREAMS 100

/*
 * To wait for the peer's SETTINGS would cost a round trip that a direct app does not pay. It is
 * worth that only if ALPN has not shown the protocol, or our certificate may yet be refused.
 */
static bool may_start_early(const struct connection *conn)
{
    return conn->stream.tls && !conn->dead && !conn->connector->was_asked_for_certificate;
}

unsigned h2_capacity(const struct h2_session *h2)
{
    const struct connection *conn = h2->conn;
    if (!h2->has_settings)
        return may_start_early(conn) ? MIN(ASSUMED_STREAMS, conn->route->pool.dial_capacity) : 0;
    uint32_t limit =
        nghttp2_session_get_remote_settings(h2->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return MIN(limit, H2_MOST_STREAMS);
}

void h2_retire(struct h2_session *h2, enum close_reason reason)
{
    struct connection *conn = h2->conn;
    if (conn->connector)
        conn->dead = true;
    else
        connection_note_close(conn, reason);
}

static struct h2_stream *stream_of(const struct h2_session *h2, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(h2->session, id) : NULL;
}

/* NULL also for a stream that wants no more of its response. */
static struct h2_stream *receiver_of(const struct h2_session *h2, int32_t id)
{
    struct h2_stream *stream = stream_of(h2, id);
    return stream && !stream->failure.type && stream->phase != H2_ENDED ? stream : NULL;
}

static int on_frame_start(nghttp2_session *session, const nghttp2_frame_hd *frame, void *context)
{
    (void)session;
    ((struct h2_session *)context)->receiving = frame->stream_id;
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *context)
{
    (void)session, (void)flags;
    struct h2_stream *stream = receiver_of(context, frame->hd.stream_id);
    if (stream)
        h2_stream_take_field(stream, (struct slice){(const char *)name, name_len},
                             (struct slice){(const char *)value, value_len});
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *context)
{
    (void)flags;
    nghttp2_session_consume_connection(session, len);
    struct h2_stream *stream = receiver_of(context, id);
    if (stream) {
        h2_stream_take_data(stream, (struct slice){(const char *)data, len});
        task_wake(stream->call->plan.owner);
    }
    return 0;
}

static void on_message_frame(struct h2_session *h2, const nghttp2_frame_hd *frame)
{
    struct h2_stream *stream = receiver_of(h2, frame->stream_id);
    h2->has_served = true;
    h2->mid_response = !(frame->flags & NGHTTP2_FLAG_END_STREAM);
    liveness_note_answer(&h2->liveness);
    if (stream)
        h2_stream_end_frame(stream, frame);
}

static void on_settings(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    h2->has_settings = true;
    unsigned capacity = h2_capacity(h2);
    if (conn->connector || conn->pool.retiring)
        return;
    if (capacity == 0)
        h2_retire(h2, CLOSE_GOAWAY);
    else
        connection_note_capacity(conn, capacity);
}

static void on_goaway(struct h2_session *h2, const nghttp2_goaway *goaway)
{
    if (goaway->error_code == NGHTTP2_HTTP_1_1_REQUIRED)
        connection_note_http1_required(h2->conn);
    h2->peer_error = goaway->error_code;
    bool served = h2->has_served || goaway->last_stream_id > 0;
    struct call *call;
    TAILQ_FOREACH (call, &h2->conn->calls, attempt.link) {
        struct h2_stream *stream = call->attempt.stream;
        if (stream->id > goaway->last_stream_id || !call->attempt.written_at)
            h2_stream_fail(stream, served && stream->id != 1 ? LOSS_GOING_AWAY : LOSS_REFUSED,
                           ERROR_CONNECTION_TERMINATED,
                           "the upstream refused the request by GOAWAY",
                           nghttp2_http2_strerror(goaway->error_code));
    }
    h2_retire(h2, CLOSE_GOAWAY);
}

static void on_reset(struct h2_stream *stream, uint32_t code)
{
    if (code == NGHTTP2_HTTP_1_1_REQUIRED) {
        struct connection *conn = stream->call->attempt.conn;
        h2_stream_fail(stream, connection_note_http1_required(conn) ? LOSS_REFUSED : LOSS_FINAL,
                       ERROR_HTTP_PROTOCOL_ERROR, "the upstream reset the stream",
                       "HTTP_1_1_REQUIRED (http_version)");
        if (conn->route->requires_http1)
            connection_retire(conn, CLOSE_GOAWAY);
        return;
    }
    h2_stream_fail(stream, code == NGHTTP2_REFUSED_STREAM ? LOSS_REFUSED : LOSS_FINAL,
                   stream->status ? ERROR_HTTP_RESPONSE_INCOMPLETE : ERROR_HTTP_PROTOCOL_ERROR,
                   "the upstream reset the stream", nghttp2_http2_strerror(code));
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct h2_session *h2 = context;
    bool acknowledges = frame->hd.flags & NGHTTP2_FLAG_ACK;
    struct h2_stream *stream;
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA)
        on_message_frame(h2, &frame->hd);
    else if (frame->hd.type == NGHTTP2_SETTINGS && !acknowledges)
        on_settings(h2);
    else if (frame->hd.type == NGHTTP2_SETTINGS)
        windows_note_confirmation(&h2->windows, clock_now());
    else if (frame->hd.type == NGHTTP2_GOAWAY)
        on_goaway(h2, &frame->goaway);
    else if (frame->hd.type == NGHTTP2_PING && acknowledges)
        liveness_note_pong(&h2->liveness);
    else if (frame->hd.type == NGHTTP2_RST_STREAM && (stream = stream_of(h2, frame->hd.stream_id)))
        on_reset(stream, frame->rst_stream.error_code);
    return 0;
}

/* A stream that closes early for any cause not met above was reset by nghttp2. */
static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session;
    struct h2_stream *stream = stream_of(context, id);
    if (!stream)
        return 0;
    stream->closed = true;
    window_close(&stream->window);
    h2_stream_fail(stream, code == NGHTTP2_REFUSED_STREAM ? LOSS_REFUSED : LOSS_FINAL,
                   ERROR_HTTP_PROTOCOL_ERROR, "bad HTTP/2 response", nghttp2_http2_strerror(code));
    return 0;
}

/* Before it is sent, not after: a head counts as written from its first byte. */
static int on_sending(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct h2_session *h2 = context;
    struct h2_stream *stream = stream_of(h2, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_GOAWAY)
        h2->own_error = frame->goaway.error_code;
    if (!stream || frame->hd.type != NGHTTP2_HEADERS || stream->call->attempt.written_at)
        return 0;
    struct attempt *attempt = &stream->call->attempt;
    attempt->written_at = task_now(&h2->conn->task);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        attempt->sending = SENDING_CAUGHT_UP;
    window_note_request(&stream->window);
    attempt->offset = attempt->conn->stream.written;
    liveness_expect_more(&h2->liveness);
    return 0;
}

nghttp2_session *h2_frames_new(struct h2_session *h2)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_frame_callback(must_exist(callbacks), on_frame_start);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, on_sending);
    return h2_session_new(H2_CLIENT, callbacks, h2);
}
