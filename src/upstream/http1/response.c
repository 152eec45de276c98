/* Reads an HTTP/1 response, and takes its framing off. */
#include <assert.h>
#include <errno.h>

#include "net/tls_failure.h"
#include "upstream/http1/state.h"

/* A head and a small body in one read, without copying much of a large one. */
#define HEAD_READ (16 * KIB)
#define MOST_BLANK_BYTES 64

void h1_take_back(struct h1_session *h1)
{
    if (h1->now.lent > 0)
        buf_consume(&h1->input, h1->now.lent);
    h1->now.lent = 0;
}

/* The connection ended under the call, with IO_EOF or IO_ERROR. */
static void lose_connection(struct call *call, ssize_t how)
{
    struct attempt *attempt = &call->attempt;
    const struct stream *stream = &attempt->conn->stream;
    enum error_type type = how == IO_EOF ? ERROR_CONNECTION_TERMINATED : stream_error_type(stream);
    const char *cause = how == IO_EOF ? "closed by the upstream" : stream_error(stream);
    attempt->spoiled = type == ERROR_CONNECTION_TERMINATED ? CLOSE_UPSTREAM_CLOSED : CLOSE_ERROR;
    if (attempt->receiving != RECEIVED_NOTHING) {
        failure_set(&call->failure, ERROR_HTTP_RESPONSE_INCOMPLETE,
                    "the connection ended in mid-response: %s", cause);
        return;
    }
    attempt->loss = LOSS_CONNECTION_DIED;
    if (h1_of(call)->ends_at_parent)
        failure_set(&call->failure, type,
                    "the connection to the parent proxy ended before any response (parent)");
    else
        failure_set(&call->failure, type, "the connection ended before any response: %s%s", cause,
                    tls_helpful_setting(stream));
}

/* An origin that refuses an upload closes with some of it unread, which makes its close a reset. */
static bool ends_body(const struct call *call, ssize_t result)
{
    const struct attempt *attempt = &call->attempt;
    return attempt->status && h1_of(call)->now.body.framing == FRAMING_UNTIL_CLOSE &&
           (result == IO_EOF || (attempt->status >= 400 && !call_request_sent(call) &&
                                 attempt->conn->stream.error == ECONNRESET));
}

static enum parse_result after_reading(struct call *call, ssize_t result)
{
    struct attempt *attempt = &call->attempt;
    struct h1_progress *now = &h1_of(call)->now;
    if (result > 0) {
        call_note_progress(call);
    } else if (result == IO_AGAIN) {
        /* The upstream's Nagle algorithm may be holding the rest back. */
        bool has_begun = attempt->receiving != RECEIVED_NOTHING;
        if (has_begun && !now->acknowledged)
            stream_acknowledge(&attempt->conn->stream);
        now->acknowledged = has_begun;
        if (now->body.framing == FRAMING_LENGTH)
            read_batch_wait(&now->batch, &attempt->conn->stream, now->body.remaining);
        return PARSE_MORE;
    } else if (ends_body(call, result)) {
        now->body.state = BODY_DONE;
    } else {
        lose_connection(call, result);
        return PARSE_FAILED;
    }
    return PARSE_DONE;
}

static enum parse_result read_more(struct call *call, size_t room)
{
    struct stream *stream = &call->attempt.conn->stream;
    read_batch_check(&h1_of(call)->now.batch, stream);
    return after_reading(call, stream_fill(stream, &h1_of(call)->input, room));
}

static enum parse_result reject(struct call *call)
{
    call->attempt.spoiled = CLOSE_ERROR;
    return PARSE_FAILED;
}

/* The bytes belong to an earlier request, which may be another app's, so they are not quoted. */
static enum parse_result reject_unasked(struct call *call, struct slice bytes)
{
    struct attempt *attempt = &call->attempt;
    attempt->loss = LOSS_CONNECTION_DIED;
    attempt->spoiled = h1_note_unasked(attempt->conn, bytes);
    if (attempt->spoiled != CLOSE_ERROR)
        failure_set(&call->failure, ERROR_CONNECTION_TERMINATED,
                    "the upstream ended the connection before the request reached it");
    else if (attempt->conn->route->strays_since)
        failure_set(&call->failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "the upstream is out of step: it sent more than its last response announced, "
                    "or left the last request's body unread");
    else
        failure_set(&call->failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "the upstream sent a stray body after its reply to a HEAD, or a 204 or 304; "
                    "such replies now end their connections");
    return PARSE_FAILED;
}

/*
 * The packet that carries an answer also acknowledges its request. Only bytes that came faster than
 * any round trip so far are worth asking the kernel about.
 */
static bool came_before_request(struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    struct h1_session *h1 = h1_of(call);
    if (h1->responses == 0 ||
        (attempt->written_at &&
         task_now(call->plan.owner) - attempt->written_at >= h1->least_round_trip))
        return false;
    if (!attempt->written_at || !connection_has_delivered(attempt->conn, attempt->offset))
        return true;
    h1->least_round_trip = MIN(h1->least_round_trip, clock_now() - attempt->written_at);
    return false;
}

/*
 * If we look late, a stray answer and the real one are both here, and the request is acknowledged.
 * Either may be the real one, when the request followed so closely on the last response.
 */
static bool is_one_of_two(const struct call *call, const struct head *head, struct slice bytes)
{
    const struct h1_session *h1 = h1_of(call);
    if (h1->responses == 0 || head->status < 200 ||
        call->attempt.conn_idled >= h1->least_round_trip)
        return false;
    struct slice body = slice_from(bytes, head->text.len);
    if (!memmem(body.ptr, body.len, "HTTP/1.", strlen("HTTP/1.")))
        return false;
    struct body reader;
    struct body_piece piece = {.consumed = 1};
    body_start_response(&reader, head);
    while (!body_is_done(&reader) && piece.consumed > 0 && !body_read(&reader, body, &piece))
        body = slice_from(body, piece.consumed);
    return body_is_done(&reader) && slice_starts_nocase(body, SLICE("HTTP/")) &&
           !h1_is_farewell(body);
}

/*
 * An upstream that accepted the last body without reading it takes that body for the start of this
 * request. Python's http.server then quotes both in its error, and the body may be another app's.
 */
static bool quotes_last_body(const struct call *call, const struct head *head, struct slice bytes)
{
    const struct body_end *end = &h1_of(call)->last_body_end;
    if (head->status < 400 || head->keep_alive || end->len == 0)
        return false;
    struct slice method = slice_first(request_method(&call->request), sizeof(end->bytes));
    char joint[2 * sizeof(end->bytes)];
    memcpy(mempcpy(joint, end->bytes, end->len), method.ptr, method.len);
    return memmem(bytes.ptr, bytes.len, joint, end->len + method.len) != NULL;
}

/* A firewall that has forgotten an idle connection shows itself only by silence. */
static void check_path(struct call *call)
{
    struct attempt *attempt = &call->attempt;
    struct h1_progress *now = &h1_of(call)->now;
    duration_t patience = route_settings(call->plan.route)->validate_timeout;
    if (attempt->conn_idled < SHORTEST_IDLE_TIMEOUT || now->path_checked ||
        !task_due(call->plan.owner, attempt->began + patience))
        return;
    bool is_lost = attempt_is_lost(attempt);
    now->path_checked = is_lost || connection_has_delivered(attempt->conn, attempt->offset);
    if (is_lost)
        attempt_note_lost(call);
    else if (!now->path_checked) /* TCP has not missed its acknowledgement yet */
        task_wake_at(call->plan.owner, task_now(call->plan.owner) + patience);
}

static void take_hint(struct connection *conn, struct h1_session *h1, struct keep_alive_hint hint)
{
    if (hint.timeout_seconds > 0)
        pool_conn_hint(&conn->pool, hint.timeout_seconds * SECOND);
    /* Servers differ on whether `max` counts this response, and whether it counts down. */
    if (hint.requests_left >= 0)
        h1->hinted_responses =
            MIN(h1->hinted_responses, h1->responses + (uint64_t)hint.requests_left);
}

static enum parse_result accept_head(struct call *call, const struct head *head)
{
    struct attempt *attempt = &call->attempt;
    struct h1_session *h1 = h1_of(call);
    if (head->status == 101 && !(call->request.upgrade && call_request_sent(call))) {
        failure_set(&call->failure, ERROR_HTTP_UPGRADE_FAILED,
                    "the upstream switched protocols without being asked to");
        return reject(call);
    }
    if (head->status == 407 && h1->ends_at_parent && !h1->validation) {
        fail_as_refused_by_parent(&call->failure, head);
        return reject(call);
    }
    h1->now.lent = (size_t)(head->text.ptr - buf_slice(&h1->input).ptr) + head->text.len;
    h1->last_was_bodiless = false;
    attempt->irregular = attempt->irregular || head->irregular;
    if (head->status < 200 && head->status != 101)
        return PARSE_DONE;

    attempt->status = head->status;
    h1->now.keep_alive = head->keep_alive;
    h1->last_was_bodiless = head->framing == FRAMING_NONE;
    body_start_response(&h1->now.body, head);
    attempt->receiving = body_is_done(&h1->now.body) ? RECEIVED_ALL : RECEIVING_BODY;
    if (head_has(head, FIELD_KEEP_ALIVE))
        take_hint(attempt->conn, h1, head_keep_alive_hint(head));
    return PARSE_DONE;
}

enum parse_result h1_read_head(struct call *call, struct head *head)
{
    assert(call->attempt.receiving <= RECEIVING_HEAD);
    struct h1_session *h1 = h1_of(call);
    size_t limit = call->attempt.conn->route->config->limits.max_header_size;
    enum parse_result result = PARSE_DONE;
    for (h1_take_back(h1); result == PARSE_DONE; result = read_more(call, HEAD_READ)) {
        /* Some old servers send a line break too many. */
        struct slice bytes = buf_slice(&h1->input);
        bytes = slice_from(bytes, leading_line_breaks(slice_first(bytes, MOST_BLANK_BYTES)));
        if (bytes.len == 0)
            continue;
        if (call->attempt.receiving == RECEIVED_NOTHING && came_before_request(call))
            return reject_unasked(call, bytes);
        call->attempt.receiving = RECEIVING_HEAD;
        result = response_parse(head, (struct head_input){bytes, limit, &h1->now.scanned},
                                call->is_head, &call->failure);
        if (result == PARSE_DONE &&
            (is_one_of_two(call, head, bytes) || quotes_last_body(call, head, bytes)))
            return reject_unasked(call, SLICE("HTTP/"));
        if (result == PARSE_DONE)
            return accept_head(call, head);
        if (result == PARSE_FAILED)
            return h1->responses == 0 || slice_starts_nocase(bytes, SLICE("HTTP/"))
                       ? reject(call)
                       : reject_unasked(call, bytes);
    }
    if (result == PARSE_MORE)
        check_path(call);
    return result;
}

/* NULL, or a phrase that names the fault. Some apps take each chunk for a message. */
static const char *take_piece(const struct call *call, struct body_piece *piece)
{
    struct h1_session *h1 = h1_of(call);
    if (!body_read_chunks(&h1->now.body, buf_slice(&h1->input), piece))
        return body_read(&h1->now.body, buf_slice(&h1->input), piece);
    if (!call->takes_chunks)
        body_join_chunks(piece, h1->input.data + h1->input.start);
    return NULL;
}

enum parse_result h1_read_body(struct call *call, struct body_piece *piece)
{
    assert(call->attempt.receiving == RECEIVING_BODY);
    struct h1_session *h1 = h1_of(call);
    enum parse_result result = PARSE_DONE;
    for (h1_take_back(h1); result == PARSE_DONE;
         result = read_more(call, body_read_size(&h1->now.body, &h1->input))) {
        const char *fault = take_piece(call, piece);
        if (fault) {
            body_failure(&call->failure, fault, piece);
            return reject(call);
        }
        h1->now.lent = piece->consumed;
        call->attempt.receiving = body_is_done(&h1->now.body) ? RECEIVED_ALL : RECEIVING_BODY;
        if (piece->consumed > 0 || call->attempt.receiving == RECEIVED_ALL)
            return PARSE_DONE;
    }
    return result;
}

uint64_t h1_unread(const struct call *call)
{
    const struct h1_progress *now = &h1_of(call)->now;
    return call->attempt.status && !now->keep_alive ? UINT64_MAX : now->body.remaining;
}

bool h1_can_splice(const struct call *call)
{
    const struct h1_session *h1 = h1_of(call);
    return body_is_worth_splicing(&h1->now.body) && buf_len(&h1->input) == h1->now.lent &&
           !call->attempt.conn->stream.tls;
}

enum parse_result h1_splice(struct call *call, struct pipe *pipe)
{
    struct h1_session *h1 = h1_of(call);
    h1_take_back(h1);
    read_batch_check(&h1->now.batch, &call->attempt.conn->stream);
    ssize_t len = pipe_fill(pipe, &call->attempt.conn->stream, h1->now.body.remaining);
    if (len > 0)
        body_skip(&h1->now.body, (size_t)len);
    call->attempt.receiving = body_is_done(&h1->now.body) ? RECEIVED_ALL : RECEIVING_BODY;
    return after_reading(call, len);
}
