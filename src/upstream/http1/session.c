/* An HTTP/1 connection between its requests: whether it is fit for another. */
#include <errno.h>

#include "net/tcp.h"
#include "upstream/http1/state.h"

/* Some servers announce their idle timeout with a 408 that answers nothing. */
static bool is_idle_timeout(struct slice bytes)
{
    return slice_starts_nocase(bytes, SLICE("HTTP/1.1 408")) ||
           slice_starts_nocase(bytes, SLICE("HTTP/1.0 408"));
}

/* Bytes past a response would be taken for the start of the next one. */
static enum close_reason note_surplus(struct connection *conn)
{
    const struct h1_session *h1 = conn->session;
    conn->route->sends_stray_bodies |= h1->last_was_bodiless;
    return CLOSE_ERROR;
}

/* What the upstream has done since the last response ended, or CLOSE_NONE. */
static enum close_reason idle_event(struct connection *conn)
{
    char bytes[16];
    struct stream *stream = &conn->stream;
    ssize_t len =
        stream_may_have_input(stream) ? stream_read(stream, bytes, sizeof(bytes)) : IO_AGAIN;
    if (len == IO_AGAIN)
        return CLOSE_NONE;
    if (len > 0 && !is_idle_timeout((struct slice){bytes, (size_t)len}))
        return note_surplus(conn);
    return len == IO_ERROR && stream->error == ETIMEDOUT ? CLOSE_TIMEOUT : CLOSE_UPSTREAM_CLOSED;
}

/* Retires a connection between requests if the upstream has closed it or spoken. False if so. */
static bool check_quiet(struct connection *conn, enum close_reason if_closed)
{
    enum close_reason reason = idle_event(conn);
    if (reason == CLOSE_TIMEOUT)
        connection_retire(conn, reason);
    else if (reason)
        connection_dropped(conn, task_now(&conn->task) - conn->pool.idle_since,
                           reason == CLOSE_ERROR ? reason : if_closed);
    conn->dead = conn->dead || reason;
    return !conn->dead;
}

static bool begin(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    if (!check_quiet(conn, CLOSE_UPSTREAM_CLOSED))
        return false;
    h1_of(transfer)->now = (struct h1_progress){0};
    conn->stream.owner = transfer->owner;
    return true;
}

/* Why this connection can't serve another request, or CLOSE_NONE if it can. */
static enum close_reason reuse_obstacle(struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    struct h1_session *h1 = conn->session;
    if (attempt->spoiled)
        return attempt->spoiled;
    if (!attempt->response_read)
        return CLOSE_CLIENT_ABORTED;
    if (h1->now.irregular || h1->now.body.irregular) {
        conn->route->counters.irregular++;
        return CLOSE_CONNECTION_CLOSE;
    }
    if (!h1->now.keep_alive || !transfer_request_sent(transfer))
        return CLOSE_CONNECTION_CLOSE;
    if (conn->single_use && !conn->pool.retiring)
        return CLOSE_CONNECTION_CLOSE;
    if (buf_len(&h1->input) > 0 || (h1->last_was_bodiless && conn->route->sends_stray_bodies))
        return note_surplus(conn);
    if (++h1->responses >= h1->hinted_responses)
        return CLOSE_KEEP_ALIVE_HINT;
    return idle_event(conn);
}

static enum close_reason end(struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    struct h1_session *h1 = conn->session;
    conn->stream.owner = &conn->task;
    h1_take_back(h1);
    enum close_reason obstacle = reuse_obstacle(transfer);
    /* A closed socket goes on sending, so the request would arrive after it was given up. */
    if (attempt->written && !attempt->heard && !transfer->must_arrive &&
        !connection_has_delivered(conn, attempt->offset))
        stream_abort(&conn->stream);
    if (h1->uploading && !obstacle) {
        tcp_bound_retransmission(conn->stream.fd, route_settings(conn->route)->tcp_keepalive);
        h1->uploading = false;
    }
    return obstacle;
}

static void take_stream(struct transfer *transfer, struct stream *into, struct buf *early_bytes)
{
    struct h1_session *h1 = h1_of(transfer);
    struct stream *stream = &transfer->attempt.conn->stream;
    h1_take_back(h1);
    buf_append(early_bytes, buf_slice(&h1->input));
    tcp_bound_retransmission(stream->fd, NEVER);
    if (stream->tls)
        tls_client_keep_no_sessions(stream_ssl(stream));
    stream_move(into, stream, transfer->owner);
    transfer->attempt.spoiled = CLOSE_UPGRADED;
}

static void run(struct connection *conn)
{
    const struct h1_session *h1 = conn->session;
    if (h1->validation)
        validation_run(conn);
    else if (TAILQ_EMPTY(&conn->transfers))
        check_quiet(conn, CLOSE_UPSTREAM_CLOSED);
}

static void validate(struct connection *conn)
{
    conn->stream.readable = true; /* ask the kernel, whatever it last said */
    if (!check_quiet(conn, CLOSE_VALIDATION_FAILED))
        return;
    if (route_settings(conn->route)->validate_request)
        validation_start(conn);
    else
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool, false);
}

static void free_session(struct connection *conn)
{
    struct h1_session *h1 = conn->session;
    if (h1->validation)
        validation_end(conn);
    buf_clear(&h1->output);
    buf_clear(&h1->input);
    free(h1);
    conn->session = NULL;
}

static unsigned start(struct connection *conn, struct failure *failure)
{
    (void)failure;
    struct h1_session *h1 = conn->session = xmalloc(sizeof(*h1));
    *h1 = (struct h1_session){.output = loop_buf(conn->task.loop),
                              .input = loop_buf(conn->task.loop),
                              .ends_at_parent = conn->connector->ends_at_parent,
                              .hinted_responses = UINT64_MAX};
    tcp_bound_retransmission(conn->stream.fd, route_settings(conn->route)->tcp_keepalive);
    return 1;
}

const struct transport http1_transport = {
    .start = start,
    .begin = begin,
    .send = h1_send,
    .read_head = h1_read_head,
    .read_body = h1_read_body,
    .end = end,
    .run = run,
    .validate = validate,
    .free = free_session,
    .unread = h1_unread,
    .can_splice = h1_can_splice,
    .splice = h1_splice,
    .take_stream = take_stream,
};
