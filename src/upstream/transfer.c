#include "upstream/transfer.h"

#include <errno.h>

#include "net/pipe.h"
#include "net/tcp.h"
#include "upstream/connection.h"
#include "upstream/http1.h"
#include "upstream/wire_log.h"

/* A head and a small body in one read, without copying much of a large one. */
#define HEAD_READ (16 * KIB)
#define BODY_READ (64 * KIB)
#define WORTH_SPLICING (64 * KIB)

void transfer_init(struct transfer *transfer, struct task *owner)
{
    transfer->owner = owner;
    transfer->request = transfer->response = loop_buf(owner->loop);
    transfer->whole = true;
}

void transfer_destroy(struct transfer *transfer)
{
    buf_clear(&transfer->request);
    buf_clear(&transfer->response);
}

bool transfer_begin(struct transfer *transfer, struct connection *conn)
{
    mono_t now = task_now(transfer->owner);
    transfer->attempt = (struct attempt){
        .conn = conn, .began = now, .active_at = now, .offset = conn->stream.written};
    transfer->failure.type = ERROR_NONE;
    if (!conn->transport->begin(transfer)) {
        transfer->attempt.conn = NULL;
        return false;
    }
    TAILQ_INSERT_TAIL(&conn->transfers, transfer, link);
    wire_log(conn->route, ">", slice_first(buf_slice(&transfer->request), transfer->head_size));
    return true;
}

enum close_reason transfer_end(struct transfer *transfer)
{
    struct connection *conn = transfer->attempt.conn;
    transfer_take_back(transfer);
    enum close_reason obstacle = conn->transport->end(transfer);
    TAILQ_REMOVE(&conn->transfers, transfer, link);
    transfer->attempt.conn = NULL;
    buf_clear(&transfer->response);
    return obstacle;
}

/* The request */

static size_t unsent(const struct transfer *transfer)
{
    return buf_len(&transfer->request) - transfer->attempt.sent;
}

bool transfer_has_room(const struct transfer *transfer)
{
    return transfer->body_size <= TRANSFER_WINDOW || unsent(transfer) < TRANSFER_WINDOW;
}

void transfer_add_body(struct transfer *transfer, const struct body_piece *piece, bool last)
{
    if (unsent(transfer) == 0)
        transfer->attempt.active_at = task_now(transfer->owner);
    body_write(&transfer->request, transfer->framing, piece->data);
    if (last)
        body_write_end(&transfer->request, transfer->framing, piece->trailers);
    transfer->body_size += piece->data.len;
    transfer->request_ended = last;
    transfer->awaits_continue = false;
}

void transfer_send(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    if (unsent(transfer) > 0 && !attempt->send_failed)
        attempt->conn->transport->send(transfer);
    /* Until some of it has left, a request of any size can go elsewhere. */
    if (transfer->body_size <= TRANSFER_WINDOW || !attempt->written)
        return;
    buf_consume(&transfer->request,
                attempt->send_failed ? buf_len(&transfer->request) : attempt->sent);
    attempt->sent = 0;
    transfer->whole = false;
}

bool transfer_has_arrived(const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    if (!attempt->conn || !attempt->written || attempt->heard)
        return attempt->heard;
    const struct stream *stream = &attempt->conn->stream;
    return tcp_unacknowledged(stream->fd) < stream->written - attempt->offset;
}

bool transfer_request_sent(const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    return transfer->request_ended && attempt->written && unsent(transfer) == 0 &&
           !attempt->send_failed;
}

/* The response */

void transfer_take_back(struct transfer *transfer)
{
    if (transfer->attempt.taken > 0)
        buf_consume(&transfer->response, transfer->attempt.taken);
    transfer->attempt.taken = 0;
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
    failure_set(&transfer->failure, type, "the connection ended before any response: %s%s", cause,
                type == ERROR_TLS_ALERT_RECEIVED ? " (tls.cert_file)" : "");
}

/* An origin that refuses an upload closes with some of it unread, which makes its close a reset. */
static bool ends_body(const struct transfer *transfer, ssize_t result)
{
    const struct attempt *attempt = &transfer->attempt;
    return attempt->status && attempt->body.framing == FRAMING_UNTIL_CLOSE &&
           (result == IO_EOF || (attempt->status >= 400 && !transfer_request_sent(transfer) &&
                                 attempt->conn->stream.error == ECONNRESET));
}

static enum parse_result after_receiving(struct transfer *transfer, ssize_t result)
{
    struct attempt *attempt = &transfer->attempt;
    if (result > 0) {
        attempt->heard = true;
        attempt->active_at = task_now(transfer->owner);
        return PARSE_DONE;
    }
    if (result == IO_AGAIN)
        return PARSE_MORE;
    if (ends_body(transfer, result)) {
        attempt->body.state = BODY_DONE;
        return PARSE_DONE;
    }
    if (!transfer->failure.type)
        lose_connection(transfer, result);
    return PARSE_FAILED;
}

static enum parse_result receive(struct transfer *transfer, size_t room)
{
    return after_receiving(transfer, transfer->attempt.conn->transport->receive(transfer, room));
}

static enum parse_result reject_response(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    /* Most likely the body that the last response should not have had, and no answer to this. */
    if (attempt->conn->last_was_bodiless && !attempt->status &&
        !slice_starts_nocase(buf_slice(&transfer->response), SLICE("HTTP/")))
        attempt->loss = LOSS_CONNECTION_DIED;
    attempt->spoiled = CLOSE_ERROR;
    return PARSE_FAILED;
}

static enum parse_result accept_head(struct transfer *transfer, const struct head *head)
{
    struct attempt *attempt = &transfer->attempt;
    struct connection *conn = attempt->conn;
    wire_log(conn->route, "<", head->text);
    if (head->status == 101 && !(transfer->wants_upgrade && transfer_request_sent(transfer))) {
        failure_set(&transfer->failure, ERROR_HTTP_UPGRADE_FAILED,
                    "the upstream switched protocols without being asked to");
        return reject_response(transfer);
    }
    attempt->taken = (size_t)(head->text.ptr - buf_slice(&transfer->response).ptr) + head->text.len;
    conn->last_was_bodiless = false;
    if (head->status == 100)
        transfer->awaits_continue = false;
    if (head->status < 200 && head->status != 101)
        return PARSE_DONE;
    attempt->status = head->status;
    attempt->keep_alive = head->keep_alive;
    body_start(&attempt->body, head->framing, head->length);
    conn->last_was_bodiless = head->framing == FRAMING_NONE;
    if (head_has(head, FIELD_KEEP_ALIVE))
        connection_take_hint(conn, head_keep_alive_hint(head));
    return PARSE_DONE;
}

enum parse_result transfer_read_head(struct transfer *transfer, struct head *head)
{
    struct attempt *attempt = &transfer->attempt;
    size_t limit = attempt->conn->route->config->limits.max_header_size;
    enum parse_result result = PARSE_DONE;
    for (transfer_take_back(transfer); result == PARSE_DONE;
         result = receive(transfer, HEAD_READ)) {
        if (buf_len(&transfer->response) == 0)
            continue;
        /* Some old servers send one line break too many. */
        struct slice bytes = buf_slice(&transfer->response);
        bytes = slice_from(bytes, leading_line_breaks(slice_first(bytes, 2)));
        result = response_parse(head, (struct head_input){bytes, limit, &attempt->scanned},
                                transfer->is_head, &transfer->failure);
        if (result != PARSE_MORE)
            return result == PARSE_DONE ? accept_head(transfer, head) : reject_response(transfer);
    }
    return result;
}

enum parse_result transfer_read_body(struct transfer *transfer, struct body_piece *piece)
{
    struct attempt *attempt = &transfer->attempt;
    enum parse_result result = PARSE_DONE;
    for (transfer_take_back(transfer); result == PARSE_DONE;
         result = receive(transfer, BODY_READ)) {
        const char *fault = body_read(&attempt->body, buf_slice(&transfer->response), piece);
        if (fault) {
            failure_set(&transfer->failure,
                        fault == trailers_too_large ? ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE
                                                    : ERROR_HTTP_PROTOCOL_ERROR,
                        "bad response: %s", fault);
            return reject_response(transfer);
        }
        attempt->taken = piece->consumed;
        if (piece->consumed > 0 || body_is_done(&attempt->body))
            return PARSE_DONE;
    }
    return result;
}

bool transfer_can_splice(struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    return attempt->body.framing == FRAMING_LENGTH && attempt->body.remaining >= WORTH_SPLICING &&
           buf_len(&transfer->response) == attempt->taken && !attempt->h2 &&
           !attempt->conn->stream.tls;
}

enum parse_result transfer_splice(struct transfer *transfer, struct pipe *pipe)
{
    struct attempt *attempt = &transfer->attempt;
    ssize_t len = pipe_fill(pipe, &attempt->conn->stream, attempt->body.remaining);
    if (len > 0)
        body_skip(&attempt->body, (size_t)len);
    else if (len == IO_AGAIN)
        http1_acknowledge(transfer);
    return after_receiving(transfer, len);
}
