/* Reads an HTTP/1 response, and takes its framing off. */
#include <errno.h>

#include "net/tls_failure.h"
#include "upstream/http1/state.h"

/* A head and a small body in one read, without copying much of a large one. */
#define HEAD_READ (16 * KIB)
#define BODY_READ (64 * KIB)
#define LONG_BODY_READ (256 * KIB)
#define WORTH_SPLICING (64 * KIB)

void h1_take_back(struct h1_session *h1)
{
    if (h1->now.lent > 0)
        buf_consume(&h1->input, h1->now.lent);
    h1->now.lent = 0;
}

/* The connection ended under the transfer, with IO_EOF or IO_ERROR. */
static void lose_connection(struct transfer *transfer, ssize_t how)
{
    struct attempt *attempt = &transfer->attempt;
    const struct stream *stream = &attempt->conn->stream;
    enum error_type type = how == IO_EOF ? ERROR_CONNECTION_TERMINATED : stream_error_type(stream);
    const char *cause = how == IO_EOF ? "closed by the upstream" : stream_error(stream);
    attempt->spoiled = type == ERROR_CONNECTION_TERMINATED ? CLOSE_UPSTREAM_CLOSED : CLOSE_ERROR;
    if (attempt->heard) {
        failure_set(&transfer->failure, ERROR_HTTP_RESPONSE_INCOMPLETE,
                    "the connection ended in mid-response: %s", cause);
        return;
    }
    attempt->loss = LOSS_CONNECTION_DIED;
    if (attempt->reused)
        connection_dropped(attempt->conn, attempt->conn_idled, attempt->spoiled);
    if (h1_of(transfer)->ends_at_parent)
        failure_set(&transfer->failure, type,
                    "the connection to the parent proxy ended before any response (parent)");
    else
        failure_set(&transfer->failure, type, "the connection ended before any response: %s%s",
                    cause, tls_helpful_setting(stream));
}

/* An origin that refuses an upload closes with some of it unread, which makes its close a reset. */
static bool ends_body(const struct transfer *transfer, ssize_t result)
{
    const struct attempt *attempt = &transfer->attempt;
    return attempt->status && h1_of(transfer)->now.body.framing == FRAMING_UNTIL_CLOSE &&
           (result == IO_EOF || (attempt->status >= 400 && !transfer_request_sent(transfer) &&
                                 attempt->conn->stream.error == ECONNRESET));
}

static enum parse_result after_reading(struct transfer *transfer, ssize_t result)
{
    struct attempt *attempt = &transfer->attempt;
    struct h1_progress *now = &h1_of(transfer)->now;
    if (result > 0) {
        attempt->heard = true;
        transfer_note_progress(transfer);
    } else if (result == IO_AGAIN) {
        /* The upstream's Nagle algorithm may be holding the rest back. */
        if (attempt->heard && !now->acknowledged)
            stream_acknowledge(&attempt->conn->stream);
        now->acknowledged = attempt->heard;
        return PARSE_MORE;
    } else if (ends_body(transfer, result)) {
        now->body.state = BODY_DONE;
    } else {
        lose_connection(transfer, result);
        return PARSE_FAILED;
    }
    return PARSE_DONE;
}

static enum parse_result read_more(struct transfer *transfer, size_t room)
{
    struct stream *stream = &transfer->attempt.conn->stream;
    return after_reading(transfer, stream_fill(stream, &h1_of(transfer)->input, room));
}

static enum parse_result reject(struct transfer *transfer)
{
    transfer->attempt.spoiled = CLOSE_ERROR;
    return PARSE_FAILED;
}

/* Bytes that may belong to the last response are not quoted, as that was another app's. */
static enum parse_result reject_head(struct transfer *transfer, struct slice bytes)
{
    const struct h1_session *h1 = h1_of(transfer);
    if (h1->responses == 0 || slice_starts_nocase(bytes, SLICE("HTTP/")))
        return reject(transfer);
    if (h1->last_was_bodiless) {
        transfer->attempt.conn->route->sends_stray_bodies = true;
        transfer->attempt.loss = LOSS_CONNECTION_DIED;
        failure_set(&transfer->failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "the upstream sent a stray body after its reply to a HEAD, or a 204 or 304; "
                    "such replies now end their connections");
    } else {
        failure_set(&transfer->failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "bad response: it is not HTTP; the upstream may have sent more bytes than "
                    "its last response announced");
    }
    return reject(transfer);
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

static enum parse_result accept_head(struct transfer *transfer, const struct head *head)
{
    struct attempt *attempt = &transfer->attempt;
    struct h1_session *h1 = h1_of(transfer);
    if (head->status == 101 && !(transfer->request.upgrade && transfer_request_sent(transfer))) {
        failure_set(&transfer->failure, ERROR_HTTP_UPGRADE_FAILED,
                    "the upstream switched protocols without being asked to");
        return reject(transfer);
    }
    if (head->status == 407 && h1->ends_at_parent && !h1->validation) {
        fail_as_refused_by_parent(&transfer->failure, head);
        return reject(transfer);
    }
    h1->now.lent = (size_t)(head->text.ptr - buf_slice(&h1->input).ptr) + head->text.len;
    h1->last_was_bodiless = false;
    h1->now.irregular = h1->now.irregular || head->irregular;
    if (head->status < 200 && head->status != 101)
        return PARSE_DONE;

    /* Some servers announce their idle timeout with a 408, and this one crossed the request. */
    if (head->status == 408 && !head->keep_alive && attempt->reused &&
        transfer_request_sent(transfer))
        connection_dropped(attempt->conn, attempt->conn_idled, CLOSE_CONNECTION_CLOSE);
    attempt->status = head->status;
    h1->now.keep_alive = head->keep_alive;
    h1->last_was_bodiless = head->framing == FRAMING_NONE;
    body_start_response(&h1->now.body, head);
    attempt->response_read = body_is_done(&h1->now.body);
    if (head_has(head, FIELD_KEEP_ALIVE))
        take_hint(attempt->conn, h1, head_keep_alive_hint(head));
    return PARSE_DONE;
}

enum parse_result h1_read_head(struct transfer *transfer, struct head *head)
{
    struct h1_session *h1 = h1_of(transfer);
    size_t limit = transfer->attempt.conn->route->config->limits.max_header_size;
    enum parse_result result = PARSE_DONE;
    for (h1_take_back(h1); result == PARSE_DONE; result = read_more(transfer, HEAD_READ)) {
        if (buf_len(&h1->input) == 0)
            continue;
        /* Some old servers send one line break too many. */
        struct slice bytes = buf_slice(&h1->input);
        size_t breaks = leading_line_breaks(slice_first(bytes, 2));
        h1->now.irregular = h1->now.irregular || breaks > 0;
        bytes = slice_from(bytes, breaks);
        result = response_parse(head, (struct head_input){bytes, limit, &h1->now.scanned},
                                transfer->is_head, &transfer->failure);
        if (result != PARSE_MORE)
            return result == PARSE_DONE ? accept_head(transfer, head)
                                        : reject_head(transfer, bytes);
    }
    return result;
}

/* Each piece wakes the app. Large ones need room for many apps to stall while they hold one. */
static size_t body_read_size(const struct h1_session *h1)
{
    bool has_room = budget_spare(&h1->input.store->budget, 0) >= 128 * LONG_BODY_READ;
    return has_room && h1->now.body.remaining > BODY_READ ? LONG_BODY_READ : BODY_READ;
}

enum parse_result h1_read_body(struct transfer *transfer, struct body_piece *piece)
{
    struct h1_session *h1 = h1_of(transfer);
    enum parse_result result = PARSE_DONE;
    for (h1_take_back(h1); result == PARSE_DONE; result = read_more(transfer, body_read_size(h1))) {
        const char *fault = body_read(&h1->now.body, buf_slice(&h1->input), piece);
        if (fault) {
            body_failure(&transfer->failure, fault, piece);
            return reject(transfer);
        }
        h1->now.lent = piece->consumed;
        transfer->attempt.response_read = body_is_done(&h1->now.body);
        if (piece->consumed > 0 || transfer->attempt.response_read)
            return PARSE_DONE;
    }
    return result;
}

uint64_t h1_unread(const struct transfer *transfer)
{
    const struct h1_progress *now = &h1_of(transfer)->now;
    return transfer->attempt.status && !now->keep_alive ? UINT64_MAX : now->body.remaining;
}

bool h1_can_splice(const struct transfer *transfer)
{
    const struct h1_session *h1 = h1_of(transfer);
    return h1->now.body.framing == FRAMING_LENGTH && h1->now.body.remaining >= WORTH_SPLICING &&
           buf_len(&h1->input) == h1->now.lent && !transfer->attempt.conn->stream.tls;
}

enum parse_result h1_splice(struct transfer *transfer, struct pipe *pipe)
{
    struct h1_session *h1 = h1_of(transfer);
    h1_take_back(h1);
    ssize_t len = pipe_fill(pipe, &transfer->attempt.conn->stream, h1->now.body.remaining);
    if (len > 0)
        body_skip(&h1->now.body, (size_t)len);
    transfer->attempt.response_read = body_is_done(&h1->now.body);
    return after_reading(transfer, len);
}
