/* An HTTP/1 connection between its requests: whether it is fit for another. */
#include <errno.h>

#include "net/tcp.h"
#include "upstream/http1/state.h"

#define UNASKED_READ (4 * KIB)
#define MOST_BLANK_READS 4

bool h1_is_farewell(struct slice bytes)
{
    if (!slice_starts_nocase(bytes, SLICE("HTTP/1.")) || bytes.len <= strlen("HTTP/1.1 ") ||
        bytes.ptr[strlen("HTTP/1.1 ")] < '4')
        return false;
    struct head head;
    enum parse_result result = response_parse(
        &head, (struct head_input){bytes, MIB, &(uint32_t){0}}, false, &(struct failure){0});
    return result == PARSE_MORE ||
           (result == PARSE_DONE && (!head.keep_alive || head.status == 408));
}

enum close_reason h1_note_unasked(struct connection *conn, struct slice bytes)
{
    const struct h1_session *h1 = conn->session;
    if (h1_is_farewell(bytes))
        return CLOSE_UPSTREAM_CLOSED;
    connection_note_stray(conn,
                          h1->last_was_bodiless && !slice_starts_nocase(bytes, SLICE("HTTP/")));
    return CLOSE_ERROR;
}

/* What the upstream has done since the last response ended, or CLOSE_NONE. */
static enum close_reason idle_event(struct connection *conn)
{
    struct buf *input = &((struct h1_session *)conn->session)->input;
    struct stream *stream = &conn->stream;
    for (unsigned reads = 0; reads < MOST_BLANK_READS; reads++) {
        if (buf_len(input) > 0)
            buf_consume(input, leading_line_breaks(buf_slice(input)));
        if (buf_len(input) > 0)
            return h1_note_unasked(conn, buf_slice(input));
        ssize_t len =
            stream_may_have_input(stream) ? stream_fill(stream, input, UNASKED_READ) : IO_AGAIN;
        if (len == IO_AGAIN)
            return CLOSE_NONE;
        if (len <= 0)
            return stream->error == ETIMEDOUT ? CLOSE_TIMEOUT : CLOSE_UPSTREAM_CLOSED;
    }
    return CLOSE_ERROR;
}

/* Retires a connection between requests if the upstream has closed it or spoken. False if so. */
static bool check_quiet(struct connection *conn, enum close_reason if_closed)
{
    enum close_reason reason = conn->dead ? CLOSE_NONE : idle_event(conn);
    if (reason) {
        connection_note_close(conn, reason == CLOSE_UPSTREAM_CLOSED ? if_closed : reason);
        conn->dead = true;
    }
    return !conn->dead;
}

static bool begin(struct call *call)
{
    struct connection *conn = call->attempt.conn;
    struct h1_session *h1 = conn->session;
    bool is_due = call->attempt.reused &&
                  call->attempt.conn_idled >= conn->route->pool.limits.validate_after_inactivity;
    /* After a pause the kernel is asked, whatever it last said. */
    conn->stream.readable = conn->stream.readable || is_due;
    if (!check_quiet(conn, is_due ? CLOSE_VALIDATION_FAILED : CLOSE_UPSTREAM_CLOSED))
        return false;
    /* Its lease may be older than the end of sharing. */
    if (conn->drained && conn->route->strays_since && h1->responses > 0)
        return false;
    h1->last_body_end = h1->now.body_end;
    h1->now = (struct h1_progress){0};
    conn->stream.owner = call->plan.owner;
    return true;
}

/* Why this connection can't serve another request, or CLOSE_NONE if it can. */
static enum close_reason reuse_obstacle(const struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    struct connection *conn = attempt->conn;
    struct h1_session *h1 = conn->session;
    if (attempt->spoiled)
        return attempt->spoiled;
    if (attempt->receiving != RECEIVED_ALL)
        return CLOSE_CLIENT_ABORTED;
    if (attempt->irregular || !h1->now.keep_alive || !call_request_sent(call))
        return CLOSE_CONNECTION_CLOSE;
    if (h1->last_was_bodiless && conn->route->sends_stray_bodies)
        return CLOSE_ERROR;
    enum close_reason event = idle_event(conn);
    return ++h1->responses >= h1->hinted_responses && !event ? CLOSE_KEEP_ALIVE_HINT : event;
}

static struct lease_end end(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    struct connection *conn = attempt->conn;
    struct h1_session *h1 = conn->session;
    read_batch_end(&h1->now.batch, &conn->stream);
    conn->stream.owner = &conn->task;
    h1_take_back(h1);
    attempt->irregular = attempt->irregular || h1->now.body.irregular;
    struct lease_end end = {.outcome = attempt_outcome(call)};
    end.close = reuse_obstacle(call);
    /* Some servers announce their idle timeout with a 408, and this one crossed the request. */
    if (attempt->status == 408 && !h1->now.keep_alive && attempt->reused && call_request_sent(call))
        end.outcome = OUTCOME_CROSSED;
    /* An upstream that did not accept a body may not have read it, and would take it for a request.
     */
    end.keeps = conn->pool.is_kept || conn->route->strays_since ||
                (attempt->status >= 300 &&
                 (call->body_size > 0 || call->request.framing == FRAMING_CHUNKED));
    /* A closed socket goes on sending, so the request would arrive after it was given up. */
    if (attempt->written_at && attempt->receiving == RECEIVED_NOTHING && !call->must_arrive &&
        !connection_has_delivered(conn, attempt->offset))
        stream_abort(&conn->stream);
    if (h1->uploading && !end.close) {
        tcp_bound_retransmission(conn->stream.fd, route_settings(conn->route)->tcp_keepalive);
        h1->uploading = false;
    }
    return end;
}

static void take_stream(struct call *call, struct stream *into, struct buf *early_bytes)
{
    struct h1_session *h1 = h1_of(call);
    struct stream *stream = &call->attempt.conn->stream;
    h1_take_back(h1);
    buf_append(early_bytes, buf_slice(&h1->input));
    tcp_bound_retransmission(stream->fd, NEVER);
    if (stream->tls)
        tls_client_keep_no_sessions(stream_ssl(stream));
    stream_move(into, stream, call->plan.owner);
    call->attempt.spoiled = CLOSE_UPGRADED;
}

static void run(struct connection *conn)
{
    const struct h1_session *h1 = conn->session;
    if (h1->validation)
        validation_run(conn);
    else if (TAILQ_EMPTY(&conn->calls))
        check_quiet(conn, CLOSE_UPSTREAM_CLOSED);
}

static void validate(struct connection *conn)
{
    conn->stream.readable = true; /* ask the kernel, whatever it last said */
    if (check_quiet(conn, CLOSE_VALIDATION_FAILED))
        validation_start(conn);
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
                              .least_round_trip = tcp_round_trip(conn->stream.fd),
                              .hinted_responses = UINT64_MAX};
    tcp_bound_retransmission(conn->stream.fd, route_settings(conn->route)->tcp_keepalive);
    return 1;
}

const struct transport http1_transport = {
    .kind = KIND_HTTP1,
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
