/* Writes a request as HTTP/1.1. */
#include <assert.h>

#include "http/writer.h"
#include "net/tcp.h"
#include "upstream/http1/state.h"

/* Up to this much of a body is copied, to share a write with the head or with its framing. */
#define WORTH_COPYING (16 * KIB)

/* A parent's credentials are added for this connection alone, so that no replay can send them
 * elsewhere. */
static void stage_head(struct h1_session *h1, const struct call *call)
{
    const struct connection *conn = call->attempt.conn;
    char authority[ENDPOINT_TEXT_SIZE];
    struct parent_hop hop;
    if (h1->ends_at_parent)
        hop = (struct parent_hop){destination_authority(&conn->route->destination, authority),
                                  conn->backend->name->set->parent->proxy.authorization};
    write_request(&h1->output, &call->request, h1->ends_at_parent ? &hop : NULL);
    h1->now.head_staged = true;
}

/* Puts what comes next in `output`, or else marks it to be written from where it is. */
static void stage_body(struct h1_session *h1, struct call *call)
{
    enum framing framing = call->request.framing;
    struct slice data = call_unsent(call);
    if (data.len > buf_allowance(&h1->output, WORTH_COPYING)) {
        if (framing == FRAMING_CHUNKED)
            body_write_chunk_line(&h1->output, data.len);
        h1->now.unstaged = data.len;
        return;
    }
    body_write(&h1->output, framing, data);
    call->attempt.sent += data.len;
    if (call->request_ended && !h1->now.end_staged)
        body_write_end(&h1->output, framing, buf_slice(&call->trailers));
    h1->now.end_staged = call->request_ended;
}

static ssize_t write_unstaged(struct h1_session *h1, struct call *call)
{
    ssize_t len =
        stream_write(&call->attempt.conn->stream, slice_first(call_unsent(call), h1->now.unstaged));
    if (len <= 0)
        return len;
    call->attempt.sent += (size_t)len;
    h1->now.unstaged -= (size_t)len;
    if (h1->now.unstaged == 0 && call->request.framing == FRAMING_CHUNKED)
        buf_append(&h1->output, SLICE("\r\n"));
    return len;
}

/* Positive once all that the app has given so far has left. */
static ssize_t write_all(struct h1_session *h1, struct call *call)
{
    struct stream *stream = &call->attempt.conn->stream;
    ssize_t result = h1->now.head_staged ? stream_flush(stream, &h1->output) : 1;
    if (!h1->now.head_staged)
        stage_head(h1, call);
    if (result > 0 && call->attempt.pipe)
        result = pipe_flush(call->attempt.pipe, stream);
    if (result != IO_AGAIN)
        attempt_drop_pipe(&call->attempt);
    while (result > 0) {
        if (h1->now.unstaged == 0)
            stage_body(h1, call);
        /* A chunk's size line and its data wait for its end, to share packets with it. */
        stream_cork(stream, h1->now.unstaged > 0 && call->request.framing == FRAMING_CHUNKED);
        result = stream_flush(stream, &h1->output);
        if (result < 0 || h1->now.unstaged == 0)
            break;
        result = write_unstaged(h1, call);
    }
    stream_cork(stream, false);
    return result;
}

static void note_body_end(struct body_end *end, struct slice latest)
{
    if (latest.len == 0)
        return;
    end->len = (uint8_t)MIN(latest.len, sizeof(end->bytes));
    memcpy(end->bytes, latest.ptr + latest.len - end->len, end->len);
}

void h1_send(struct call *call)
{
    assert(call->attempt.conn);
    struct attempt *attempt = &call->attempt;
    struct h1_session *h1 = h1_of(call);
    struct stream *stream = &attempt->conn->stream;
    if (call->body_size > CALL_WINDOW && !h1->uploading) {
        tcp_bound_retransmission(stream->fd, NEVER);
        h1->uploading = true;
    }
    note_body_end(&h1->now.body_end, call_unsent(call));
    uint32_t written = stream->written;
    ssize_t result = write_all(h1, call);
    if (result != IO_AGAIN)
        attempt->sending = result > 0 ? SENDING_CAUGHT_UP : SENDING_FAILED;
    if (stream->written == written)
        return;
    if (!attempt->written_at)
        attempt->written_at = task_now(call->plan.owner);
    h1->now.acknowledged = false;
    call_note_progress(call);
}
