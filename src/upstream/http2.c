#include "upstream/http2.h"

#include "upstream/h2_stream.h"

#define READ_SIZE (64 * KIB)
#define READS_PER_TURN 8
#define DOUBT_SILENCE_AFTER (20 * MILLISECOND)
#define WRITE_BATCH (64 * KIB)
/* For a peer that names no limit, or a higher one: what one failure may take with it. */
#define MOST_STREAMS 1000
/* Far more than the streams' own windows come to, so that none ever holds up another. */
#define CONNECTION_WINDOW NGHTTP2_MAX_WINDOW_SIZE

struct h2_session {
    struct connection *conn;
    nghttp2_session *session;
    struct buf output;
    struct recycler streams;
    bool has_settings;
    bool has_served;     /* the peer has taken at least one request */
    bool mid_response;   /* the last frame read left one unfinished */
    duration_t idled;    /* before the requests now on it; 0 once the peer has taken any */
    mono_t ping_expires; /* 0 while no PING is out */
};

static struct h2_stream *stream_of(const struct h2_session *h2, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(h2->session, id) : NULL;
}

static bool is_established(const struct h2_session *h2)
{
    return !pool_conn_is_dialing(&h2->conn->pool);
}

/* Stops sending on it. The first failure stands; there is none if its response is whole. */
static void fail_stream(struct h2_stream *stream, enum loss loss, enum error_type type,
                        const char *cause, const char *detail)
{
    stream->transfer->attempt.send_failed = !transfer_request_sent(stream->transfer);
    task_wake(stream->transfer->owner);
    if (stream->ended || stream->failure.type)
        return;
    stream->loss = loss;
    failure_set(&stream->failure, type, "%s: %s", cause, detail);
}

static void retire(struct h2_session *h2, enum close_reason reason)
{
    struct connection *conn = h2->conn;
    if (!is_established(h2))
        conn->dead = true;
    else if (conn->pool.leases == 0)
        connection_dropped(conn, task_now(&conn->task) - conn->pool.idle_since, reason);
    else if (h2->idled)
        connection_dropped(conn, h2->idled, reason);
    else
        connection_retire(conn, reason);
}

static void end_session(struct h2_session *h2, enum error_type type, const char *cause)
{
    h2->conn->dead = true;
    struct transfer *transfer;
    TAILQ_FOREACH (transfer, &h2->conn->transfers, link) {
        struct h2_stream *stream = transfer->attempt.h2;
        bool cut_short = stream->status && type == ERROR_CONNECTION_TERMINATED;
        enum loss loss = type == ERROR_HTTP_PROTOCOL_ERROR ? LOSS_FINAL : LOSS_CONNECTION_DIED;
        fail_stream(stream, transfer->attempt.written ? loss : LOSS_REFUSED,
                    cut_short ? ERROR_HTTP_RESPONSE_INCOMPLETE : type,
                    "the HTTP/2 connection ended", cause);
    }
    retire(h2, type == ERROR_CONNECTION_TERMINATED ? CLOSE_UPSTREAM_CLOSED : CLOSE_ERROR);
    /* Slow clients may hold their streams for a long while yet. */
    if (is_established(h2))
        stream_close(&h2->conn->stream);
}

/* What the peer sends */

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *context)
{
    (void)session, (void)flags;
    struct h2_stream *stream = stream_of(context, frame->hd.stream_id);
    if (!stream || h2_stream_take_field(stream, (struct slice){(const char *)name, name_len},
                                        (struct slice){(const char *)value, value_len}))
        return 0;
    if (stream->has_final_head)
        fail_stream(stream, LOSS_FINAL, ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE, "bad response",
                    trailers_too_large);
    else
        fail_stream(stream, LOSS_FINAL, ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE, "bad response",
                    "the head is too large (limits.max_header_size)");
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *context)
{
    (void)flags;
    nghttp2_session_consume_connection(session, len);
    struct h2_stream *stream = stream_of(context, id);
    if (stream) {
        buf_append(&stream->data, (struct slice){(const char *)data, len});
        task_wake(stream->transfer->owner);
    }
    return 0;
}

static void on_settings(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    h2->has_settings = true;
    unsigned capacity = h2_session_capacity(h2);
    if (!is_established(h2) || conn->pool.retiring)
        return;
    if (capacity == 0) {
        retire(h2, CLOSE_GOAWAY);
        return;
    }
    pool_route_set_dial_capacity(connection_pool(conn), &conn->route->pool, capacity);
    pool_conn_set_capacity(connection_pool(conn), &conn->pool, capacity);
}

static void on_goaway(struct h2_session *h2, const nghttp2_goaway *goaway)
{
    bool served = h2->has_served || goaway->last_stream_id > 0;
    struct transfer *transfer;
    TAILQ_FOREACH (transfer, &h2->conn->transfers, link) {
        struct h2_stream *stream = transfer->attempt.h2;
        if (stream->id > goaway->last_stream_id || !transfer->attempt.written)
            fail_stream(stream, served && stream->id > 1 ? LOSS_OUTRUN : LOSS_REFUSED,
                        ERROR_CONNECTION_TERMINATED, "the upstream refused the request by GOAWAY",
                        nghttp2_http2_strerror(goaway->error_code));
        else
            h2->idled = 0;
    }
    retire(h2, CLOSE_GOAWAY);
}

static void on_pong(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    h2->ping_expires = 0;
    if (conn->pool.state == CONN_VALIDATING)
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool, true);
}

static void on_message_frame(struct h2_session *h2, const nghttp2_frame *frame)
{
    struct h2_stream *stream = stream_of(h2, frame->hd.stream_id);
    h2->has_served = true;
    h2->idled = 0;
    h2->mid_response = !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    if (!stream || stream->failure.type)
        return;
    if (frame->hd.type == NGHTTP2_HEADERS)
        h2_stream_end_fields(stream);
    stream->ended = !h2->mid_response;
    task_wake(stream->transfer->owner);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct h2_session *h2 = context;
    bool acknowledges = frame->hd.flags & NGHTTP2_FLAG_ACK;
    struct h2_stream *stream;
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA)
        on_message_frame(h2, frame);
    else if (frame->hd.type == NGHTTP2_SETTINGS && !acknowledges)
        on_settings(h2);
    else if (frame->hd.type == NGHTTP2_GOAWAY)
        on_goaway(h2, &frame->goaway);
    else if (frame->hd.type == NGHTTP2_PING && acknowledges)
        on_pong(h2);
    else if (frame->hd.type == NGHTTP2_RST_STREAM && (stream = stream_of(h2, frame->hd.stream_id)))
        fail_stream(
            stream,
            frame->rst_stream.error_code == NGHTTP2_REFUSED_STREAM ? LOSS_REFUSED : LOSS_FINAL,
            stream->status ? ERROR_HTTP_RESPONSE_INCOMPLETE : ERROR_HTTP_PROTOCOL_ERROR,
            "the upstream reset the stream", nghttp2_http2_strerror(frame->rst_stream.error_code));
    return 0;
}

/* A stream that closes for any cause not met above was reset by nghttp2, as malformed. */
static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session;
    struct h2_stream *stream = stream_of(context, id);
    if (!stream)
        return 0;
    stream->closed = true;
    fail_stream(stream, code == NGHTTP2_REFUSED_STREAM ? LOSS_REFUSED : LOSS_FINAL,
                ERROR_HTTP_PROTOCOL_ERROR, "bad HTTP/2 response", nghttp2_http2_strerror(code));
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct h2_stream *stream = stream_of(context, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        stream->transfer->attempt.written = true;
    return 0;
}

/* The session */

static nghttp2_session *new_nghttp2_session(struct h2_session *h2)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(must_exist(callbacks), on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    /* Before, not after: a head counts as written from its first byte. */
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, on_frame_sent);

    nghttp2_option *options = NULL;
    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(must_exist(options), 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * MIB);
#if NGHTTP2_VERSION_NUM >= 0x013200
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
#endif

    nghttp2_session *session = NULL;
    nghttp2_session_client_new2(&session, callbacks, h2, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return must_exist(session);
}

struct h2_session *h2_session_new(struct connection *conn)
{
    struct h2_session *h2 = xmalloc(sizeof(*h2));
    *h2 = (struct h2_session){.conn = conn, .output = loop_buf(conn->task.loop)};
    h2->session = new_nghttp2_session(h2);
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_STREAM_WINDOW},
    };
    nghttp2_submit_settings(h2->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(h2->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    return h2;
}

unsigned h2_session_capacity(const struct h2_session *h2)
{
    uint32_t limit =
        nghttp2_session_get_remote_settings(h2->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return h2->has_settings ? MIN(limit, MOST_STREAMS) : 0;
}

static void read_frames(struct h2_session *h2)
{
    struct stream *stream = &h2->conn->stream;
    struct buf input = loop_buf(h2->conn->task.loop);
    for (unsigned reads = 0; reads < READS_PER_TURN; reads++) {
        stream_doubt_silence(stream, h2->conn->last_heard + DOUBT_SILENCE_AFTER);
        ssize_t len = stream_fill(stream, &input, READ_SIZE);
        if (len == IO_AGAIN)
            return;
        if (len <= 0) {
            end_session(h2, len == IO_EOF ? ERROR_CONNECTION_TERMINATED : stream_error_type(stream),
                        len == IO_EOF ? "closed by the upstream" : stream_error(stream));
            return;
        }
        ssize_t used = nghttp2_session_mem_recv(h2->session, (const uint8_t *)buf_slice(&input).ptr,
                                                (size_t)len);
        buf_clear(&input);
        if (used < 0) {
            end_session(h2, ERROR_HTTP_PROTOCOL_ERROR, nghttp2_strerror((int)used));
            return;
        }
        stream_expect_silence(stream);
        h2->conn->last_heard = task_now(&h2->conn->task);
    }
    task_yield(&h2->conn->task);
}

/* A failed write needs no handling: the read it provokes finds what came first, then the end. */
static void write_frames(struct h2_session *h2)
{
    struct stream *stream = &h2->conn->stream;
    ssize_t result;
    while ((result = stream_flush(stream, &h2->output)) > 0) {
        const uint8_t *frame;
        for (ssize_t len; buf_len(&h2->output) < WRITE_BATCH &&
                          (len = nghttp2_session_mem_send(h2->session, &frame)) > 0;)
            buf_append(&h2->output, (struct slice){(const char *)frame, (size_t)len});
        if (buf_len(&h2->output) == 0)
            return;
    }
    if (result == IO_ERROR)
        task_yield(&h2->conn->task);
}

static void check_ping(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    if (!h2->ping_expires || !task_due(&conn->task, h2->ping_expires))
        return;
    h2->ping_expires = 0;
    if (conn->pool.state == CONN_VALIDATING)
        pool_conn_unresponsive(connection_pool(conn), &conn->pool);
    connection_retire(conn, CLOSE_TIMEOUT);
}

void h2_session_run(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    /* Reading first keeps a request from being written to a connection known to have ended. */
    if (!conn->dead)
        read_frames(h2);
    if (conn->dead)
        return;
    uint32_t written = conn->stream.written;
    write_frames(h2);
    if (h2->mid_response && conn->stream.written == written)
        stream_acknowledge(&conn->stream);
    h2->mid_response = false;
    check_ping(h2);
    if (!nghttp2_session_want_read(h2->session) && !nghttp2_session_want_write(h2->session))
        end_session(h2, ERROR_HTTP_PROTOCOL_ERROR, "the upstream broke the protocol");
}

void h2_session_ping(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    if (h2->ping_expires)
        return;
    nghttp2_submit_ping(h2->session, NGHTTP2_FLAG_NONE, NULL);
    h2->ping_expires = task_now(&conn->task) + route_settings(conn->route)->validate_timeout;
    task_wake(&conn->task);
}

void h2_session_free(struct h2_session *h2)
{
    if (!h2)
        return;
    if (!h2->conn->dead) {
        nghttp2_submit_goaway(h2->session, NGHTTP2_FLAG_NONE, 0, NGHTTP2_NO_ERROR, NULL, 0);
        write_frames(h2);
    }
    nghttp2_session_del(h2->session);
    buf_clear(&h2->output);
    recycler_clear(&h2->streams);
    free(h2);
}

/* The transport */

static bool begin(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    struct h2_session *h2 = conn->h2;
    struct h2_stream *stream = recycler_take(&h2->streams, sizeof(*stream));
    memset(stream, 0, sizeof(*stream));
    if (conn->dead || !nghttp2_session_check_request_allowed(h2->session) ||
        !h2_stream_open(stream, transfer, h2->session)) {
        recycler_give(&h2->streams, stream, sizeof(*stream));
        connection_retire(conn, CLOSE_GOAWAY);
        return false;
    }
    if (TAILQ_EMPTY(&conn->transfers))
        h2->idled = task_now(&conn->task) - conn->pool.idle_since;
    transfer->attempt.h2 = stream;
    task_wake(&conn->task);
    return true;
}

static void send_request(struct transfer *transfer)
{
    if (transfer->attempt.h2->deferred)
        task_wake(&transfer->attempt.conn->task);
    h2_stream_resume(transfer->attempt.h2);
}

static ssize_t receive(struct transfer *transfer, size_t room)
{
    return h2_stream_receive(transfer->attempt.h2, room);
}

/* Whatever befalls one stream, the connection goes on. */
static enum close_reason end(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    struct h2_stream *stream = transfer->attempt.h2;
    if (!stream->closed)
        task_wake(&conn->task);
    /* The silence may be the whole connection's. */
    if (transfer->attempt.spoiled == CLOSE_TIMEOUT) {
        pool_conn_suspect(connection_pool(conn), &conn->pool);
        h2_session_ping(conn->h2);
    }
    h2_stream_close(stream);
    recycler_give(&conn->h2->streams, stream, sizeof(*stream));
    transfer->attempt.h2 = NULL;
    return CLOSE_NONE;
}

const struct transport http2_transport = {begin, send_request, receive, end};
