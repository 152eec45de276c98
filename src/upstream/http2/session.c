/* Reads and writes an HTTP/2 connection, and opens and closes its streams. */
#include <stdio.h>

#include "net/tls_failure.h"
#include "upstream/http2/state.h"

#define READ_SIZE (64 * KIB)
#define READS_PER_TURN 8

static void end_session(struct h2_session *h2, enum error_type type, const char *cause)
{
    struct connection *conn = h2->conn;
    conn->dead = true;
    char what[80] = "the HTTP/2 connection ended";
    if (h2->peer_error) {
        (void)snprintf(what, sizeof(what), "the HTTP/2 connection ended after GOAWAY with %s",
                       nghttp2_http2_strerror(h2->peer_error));
    }
    struct call *call;
    TAILQ_FOREACH (call, &conn->calls, attempt.link) {
        struct h2_stream *stream = call->attempt.stream;
        bool cut_short =
            call->attempt.receiving != RECEIVED_NOTHING && type == ERROR_CONNECTION_TERMINATED;
        bool at_fault = type == ERROR_HTTP_PROTOCOL_ERROR && stream->id == h2->receiving;
        enum loss loss = at_fault ? LOSS_FINAL : LOSS_CONNECTION_DIED;
        h2_stream_fail(stream, call->attempt.written_at ? loss : LOSS_REFUSED,
                       cut_short ? ERROR_HTTP_RESPONSE_INCOMPLETE : type, what, cause);
    }
    h2_retire(h2, type == ERROR_CONNECTION_TERMINATED ? CLOSE_UPSTREAM_CLOSED : CLOSE_ERROR);
    /* Slow clients may hold their streams for a long while yet. */
    if (!conn->connector)
        stream_close(&conn->stream);
}

static void read_frames(struct h2_session *h2)
{
    struct stream *stream = &h2->conn->stream;
    char input[READ_SIZE];
    for (unsigned reads = 0; reads < READS_PER_TURN; reads++) {
        ssize_t len =
            stream_may_have_input(stream) ? stream_read(stream, input, sizeof(input)) : IO_AGAIN;
        if (len == IO_AGAIN)
            return;
        if (len <= 0) {
            end_session(h2, len == IO_EOF ? ERROR_CONNECTION_TERMINATED : stream_error_type(stream),
                        len == IO_EOF ? "closed by the upstream" : stream_error(stream));
            return;
        }
        liveness_note_input(&h2->liveness);
        ssize_t used = nghttp2_session_mem_recv(h2->session, (const uint8_t *)input, (size_t)len);
        if (used < 0) {
            end_session(h2, ERROR_HTTP_PROTOCOL_ERROR, nghttp2_strerror((int)used));
            return;
        }
    }
    task_yield(&h2->conn->task);
}

static void leave_unsent(struct h2_session *h2, struct h2_stream *stream)
{
    TAILQ_REMOVE(&h2->unsent, stream, unsent_link);
    stream->unsent_link.tqe_prev = NULL;
}

/* nghttp2 keeps a copy of a head until it is sent, so it gets one only when there is room. */
static bool submit_next(struct h2_session *h2)
{
    struct h2_stream *stream = TAILQ_FIRST(&h2->unsent);
    if (!stream)
        return false;
    leave_unsent(h2, stream);
    if (stream->failure.type)
        return true;
    window_open(&stream->window, &h2->windows);
    if (!h2_stream_submit(stream)) {
        h2_stream_fail(stream, LOSS_GOING_AWAY, ERROR_CONNECTION_TERMINATED,
                       "the request was not sent", "its HTTP/2 connection has no stream left");
        connection_retire(h2->conn, CLOSE_GOAWAY);
    }
    return true;
}

/* A failed write needs no handling: the read it provokes finds what came first, then the end. */
static void write_frames(struct h2_session *h2)
{
    ssize_t result;
    bool has_more = true;
    while ((result = stream_flush(&h2->conn->stream, &h2->output)) > 0 && has_more) {
        submit_next(h2);
        while (has_more && buf_len(&h2->output) < H2_WRITE_BATCH) {
            const uint8_t *frame;
            ssize_t len = nghttp2_session_mem_send(h2->session, &frame);
            if (len > 0)
                buf_append(&h2->output, (struct slice){(const char *)frame, (size_t)len});
            has_more = submit_next(h2) || len > 0;
        }
    }
    if (result == IO_ERROR)
        task_yield(&h2->conn->task);
}

static void validate(struct connection *conn)
{
    if (!liveness_ping(&((struct h2_session *)conn->session)->liveness))
        pool_conn_replace(connection_pool(conn), &conn->pool, CLOSE_VALIDATION_FAILED);
}

static void reset_if_needed(struct h2_session *h2)
{
    struct connection *conn = h2->conn;
    if (conn->dead || !liveness_needs_reset(&h2->liveness))
        return;
    connection_retire(conn, CLOSE_CLIENT_ABORTED);
    stream_abort(&conn->stream);
    end_session(h2, ERROR_CONNECTION_TERMINATED, "it had stopped answering (validate_timeout)");
}

static void run(struct connection *conn)
{
    struct h2_session *h2 = conn->session;
    /* Reading first keeps a request from being written to a connection known to have ended. */
    if (!conn->dead)
        read_frames(h2);
    if (conn->dead) {
        h2_retire(h2, CLOSE_GOAWAY); /* one that came right behind the greeting */
        return;
    }
    uint32_t written = conn->stream.written;
    write_frames(h2);
    /* The kernel delays its acknowledgements only from our next write on. */
    if (h2->mid_response && conn->stream.written == written && h2->acknowledged_at != written) {
        stream_acknowledge(&conn->stream);
        h2->acknowledged_at = written;
    }
    h2->mid_response = false;
    if (!nghttp2_session_want_read(h2->session) && !nghttp2_session_want_write(h2->session))
        end_session(
            h2, ERROR_HTTP_PROTOCOL_ERROR,
            h2->own_error == NGHTTP2_COMPRESSION_ERROR
                ? "a header can't be decoded, or is over HTTP/2's limit of 64 KiB (http_version)"
                : "the upstream broke the protocol");
    else
        liveness_check(&h2->liveness);
    reset_if_needed(h2);
}

static bool begin(struct call *call)
{
    struct connection *conn = call->attempt.conn;
    struct h2_session *h2 = conn->session;
    if (!nghttp2_session_check_request_allowed(h2->session) || conn->route->requires_http1) {
        connection_retire(conn, CLOSE_GOAWAY);
        return false;
    }
    if (!liveness_admit(&h2->liveness, call))
        return false;
    struct h2_stream *stream = recycler_take(&h2->streams, sizeof(*stream));
    memset(stream, 0, offsetof(struct h2_stream, failure.cause));
    stream->call = call;
    stream->session = h2->session;
    stream->heads = stream->data = stream->trailers = loop_buf(conn->task.loop);
    stream->length = -1;
    TAILQ_INSERT_TAIL(&h2->unsent, stream, unsent_link);
    call->attempt.stream = stream;
    task_wake(&conn->task);
    return true;
}

static void send_request(struct call *call)
{
    struct h2_stream *stream = call->attempt.stream;
    if (stream->deferred && !stream->closed) {
        nghttp2_session_resume_data(stream->session, stream->id);
        task_wake(&call->attempt.conn->task);
    }
    stream->deferred = false;
}

/* Whatever befalls one stream, the connection goes on. */
static struct lease_end end(struct call *call)
{
    const struct lease_end end = {.outcome = attempt_outcome(call)};
    struct connection *conn = call->attempt.conn;
    struct h2_session *h2 = conn->session;
    struct h2_stream *stream = call->attempt.stream;
    if (stream->unsent_link.tqe_prev) {
        leave_unsent(h2, stream);
    } else if (stream->id && !stream->closed) {
        nghttp2_session_set_stream_user_data(h2->session, stream->id, NULL);
        nghttp2_submit_rst_stream(h2->session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_CANCEL);
        task_wake(&conn->task);
    }
    liveness_note_end(&h2->liveness, call);
    reset_if_needed(h2);
    window_close(&stream->window);
    buf_clear(&stream->heads);
    buf_clear(&stream->data);
    buf_clear(&stream->trailers);
    recycler_give(&h2->streams, stream, sizeof(*stream));
    return end;
}

static void free_session(struct connection *conn)
{
    struct h2_session *h2 = conn->session;
    if (!conn->dead) {
        nghttp2_submit_goaway(h2->session, NGHTTP2_FLAG_NONE, 0, NGHTTP2_NO_ERROR, NULL, 0);
        write_frames(h2);
    }
    nghttp2_session_del(h2->session);
    buf_clear(&h2->output);
    recycler_clear(&h2->streams);
    free(h2);
    conn->session = NULL;
}

static struct h2_session *session_new(struct connection *conn)
{
    struct h2_session *h2 = xmalloc(sizeof(*h2));
    *h2 = (struct h2_session){.conn = conn, .output = loop_buf(conn->task.loop)};
    TAILQ_INIT(&h2->unsent);
    h2->session = h2_frames_new(h2);
    h2->liveness = (struct liveness){.conn = conn, .session = h2->session};
    windows_init(&h2->windows, h2->session, &conn->task.loop->buffers.budget, clock_now(),
                 SMALL_SHARE, (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0});
    return h2;
}

static unsigned start(struct connection *conn, struct failure *failure)
{
    if (!conn->session)
        conn->session = session_new(conn);
    run(conn);
    unsigned capacity = h2_capacity(conn->session);
    if (capacity > 0)
        return capacity;
    if (conn->dead && stream_error_type(&conn->stream) == ERROR_TLS_ALERT_RECEIVED)
        failure_set(failure, ERROR_TLS_ALERT_RECEIVED, "the TLS handshake failed: %s%s",
                    stream_error(&conn->stream), tls_helpful_setting(&conn->stream));
    else if (conn->dead)
        failure_set(failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "the upstream did not start an HTTP/2 session (http_version)");
    else if (task_due(&conn->task, conn->connector->step_deadline))
        failure_set(
            failure, ERROR_CONNECTION_TIMEOUT,
            "the upstream allowed no HTTP/2 stream in time (connect_timeout, http_version)");
    return 0;
}

const struct transport http2_transport = {
    .kind = KIND_HTTP2,
    .start = start,
    .begin = begin,
    .send = send_request,
    .read_head = h2_read_head,
    .read_body = h2_read_body,
    .end = end,
    .run = run,
    .validate = validate,
    .free = free_session,
};
