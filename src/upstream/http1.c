#include "upstream/http1.h"

#include <errno.h>

#include "http/writer.h"
#include "net/tcp.h"

/* Longer than a connection of a busy route stays idle. */
#define DOUBT_SILENCE_AFTER (250 * MILLISECOND)

/* Some servers announce their idle timeout with a 408 that answers nothing. */
static bool is_farewell(struct slice bytes)
{
    return slice_starts_nocase(bytes, SLICE("HTTP/1.1 408")) ||
           slice_starts_nocase(bytes, SLICE("HTTP/1.0 408"));
}

/* What the upstream has done since the last response ended, or CLOSE_NONE. */
static enum close_reason disturbance(struct stream *stream)
{
    char bytes[16];
    ssize_t len =
        stream_may_have_input(stream) ? stream_read(stream, bytes, sizeof(bytes)) : IO_AGAIN;
    if (len == IO_AGAIN)
        return CLOSE_NONE;
    if (len > 0)
        return is_farewell((struct slice){bytes, (size_t)len}) ? CLOSE_UPSTREAM_CLOSED
                                                               : CLOSE_ERROR;
    return len == IO_ERROR && stream->error == ETIMEDOUT ? CLOSE_TIMEOUT : CLOSE_UPSTREAM_CLOSED;
}

bool http1_check_quiet(struct connection *conn, enum close_reason if_closed)
{
    duration_t age = task_now(&conn->task) - conn->pool.idle_since;
    /* Whatever is found this way has been there since the response. */
    if (stream_doubt_silence(&conn->stream, conn->last_heard + DOUBT_SILENCE_AFTER))
        age = 0;
    enum close_reason reason = disturbance(&conn->stream);
    if (reason == CLOSE_TIMEOUT)
        connection_retire(conn, reason);
    else if (reason)
        connection_dropped(conn, age, reason == CLOSE_ERROR ? reason : if_closed);
    conn->dead = conn->dead || reason;
    return !conn->dead;
}

static bool begin(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    if (!http1_check_quiet(conn, CLOSE_UPSTREAM_CLOSED))
        return false;
    conn->stream.owner = transfer->owner;
    return true;
}

/*
 * A parent gets the absolute form, and its credentials. They are added here, for this connection
 * alone, so that no replay or reload can send them anywhere else.
 */
static void write_for_parent(struct buf *out, const struct connection *conn, struct slice request)
{
    struct slice line = slice_split(&request, '\n');
    buf_append(out, slice_split(&line, ' '));
    struct slice path = slice_split(&line, ' ');
    buf_printf(out, " http://%s",
               destination_authority(&conn->route->destination, (char[ENDPOINT_TEXT_SIZE]){0}));
    buf_append(out, slice_equal(path, SLICE("*")) ? SLICE("") : path);
    buf_append(out, SLICE(" HTTP/1.1\r\n"));
    if (conn->parent_authorization)
        write_field(out, SLICE("Proxy-Authorization"), slice_of(conn->parent_authorization));
    buf_append(out, request);
}

static ssize_t write_some(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    struct slice unsent = slice_from(buf_slice(&transfer->request), attempt->sent);
    if (conn->ends_at_parent && !attempt->begun_writing) {
        write_for_parent(&conn->rewritten, conn, unsent);
        conn->rewritten_from = unsent.len;
    }
    attempt->begun_writing = true;
    if (buf_len(&conn->rewritten) == 0)
        return stream_write(&conn->stream, unsent);
    ssize_t result = stream_flush(&conn->stream, &conn->rewritten);
    return result > 0 ? (ssize_t)conn->rewritten_from : result;
}

static void send_request(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    if (transfer->body_size > TRANSFER_WINDOW && !conn->uploading) {
        tcp_bound_retransmission(conn->stream.fd, NEVER);
        conn->uploading = true;
    }
    uint32_t written = conn->stream.written;
    ssize_t len = 1;
    while (attempt->sent < buf_len(&transfer->request) && (len = write_some(transfer)) > 0)
        attempt->sent += (size_t)len;
    attempt->send_failed = len == IO_ERROR;
    if (conn->stream.written == written)
        return;
    attempt->written = true;
    attempt->acknowledged = false;
    attempt->active_at = task_now(transfer->owner);
}

void http1_acknowledge(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    if (!attempt->heard || attempt->acknowledged)
        return;
    stream_acknowledge(&attempt->conn->stream);
    attempt->acknowledged = true;
}

static ssize_t receive(struct transfer *transfer, size_t room)
{
    ssize_t len = stream_fill(&transfer->attempt.conn->stream, &transfer->response, room);
    if (len == IO_AGAIN)
        http1_acknowledge(transfer);
    return len;
}

/* Why this connection can't serve another request, or CLOSE_NONE if it can. */
static enum close_reason reuse_obstacle(struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    if (attempt->spoiled)
        return attempt->spoiled;
    if (!transfer_response_read(transfer))
        return CLOSE_CLIENT_ABORTED;
    if (!attempt->keep_alive || !transfer_request_sent(transfer))
        return CLOSE_CONNECTION_CLOSE;
    if (conn->single_use && !conn->pool.retiring)
        return CLOSE_CONNECTION_CLOSE;
    /* Bytes past the response would be taken for the start of the next one. */
    if (buf_len(&transfer->response) > 0)
        return CLOSE_ERROR;
    if (++conn->responses >= conn->hinted_responses)
        return CLOSE_KEEP_ALIVE_HINT;
    stream_expect_silence(&conn->stream);
    conn->last_heard = task_now(&conn->task);
    stream_doubt_silence(&conn->stream, conn->last_heard + DOUBT_SILENCE_AFTER);
    return disturbance(&conn->stream);
}

static enum close_reason end(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    conn->stream.owner = &conn->task;
    enum close_reason obstacle = reuse_obstacle(transfer);
    if (transfer->attempt.written && !transfer->must_arrive && !transfer_has_arrived(transfer))
        stream_abort(&conn->stream);
    if (conn->uploading && !obstacle) {
        tcp_bound_retransmission(conn->stream.fd, route_settings(conn->route)->tcp_keepalive);
        conn->uploading = false;
    }
    return obstacle;
}

const struct transport http1_transport = {begin, send_request, receive, end};
