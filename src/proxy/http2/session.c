#include "proxy/http2/session.h"

#include <sys/ioctl.h>

#include "net/tcp.h"
#include "proxy/http2/state.h"
#include "proxy/request.h"
#include "upstream/pin.h"

/* Most writes fit, so an app that leaves at once has sent all of its own. */
#define FIRST_WINDOW (16 * KIB)
#define READ_SIZE (64 * KIB)
#define READS_PER_TURN 8
/* More than its streams can need. An app that provokes these without reading them is dropped. */
#define MOST_QUEUED_FRAMES (8 * H2_MOST_STREAMS)

static void close_streams(struct app_session *h2, enum leaving how)
{
    struct app_stream *stream;
    LIST_FOREACH (stream, &h2->streams, link)
        app_stream_close(stream, how);
}

/* The client stays until its exchanges are over, as some go on without their app. */
static void lose(struct app_session *h2, enum leaving how)
{
    h2->is_lost = h2->client->gone = true;
    buf_clear(&h2->client->output);
    close_streams(h2, how);
}

static void drop(struct app_session *h2, const char *cause)
{
    struct client *client = h2->client;
    log_warn(client_proxy(client)->io->log, "dropped client %s: %s",
             address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}), cause);
    lose(h2, LEFT_UNSERVED);
    shutdown(client->stream.fd, SHUT_RDWR);
}

/* Reading */

static void take_input(struct app_session *h2)
{
    struct buf *input = &h2->client->input;
    struct slice bytes = buf_slice(input);
    ssize_t used = nghttp2_session_mem_recv(h2->session, (const uint8_t *)bytes.ptr, bytes.len);
    buf_clear(input);
    if (used == NGHTTP2_ERR_CALLBACK_FAILURE)
        drop(h2, "it sends more than its HTTP/2 windows allow");
    else if (used < 0)
        drop(h2, nghttp2_strerror((int)used));
    else if (nghttp2_session_get_outbound_queue_size(h2->session) > MOST_QUEUED_FRAMES)
        drop(h2, "it provokes HTTP/2 frames, and does not read them");
}

static ssize_t read_once(struct app_session *h2)
{
    struct client *client = h2->client;
    ssize_t len = client_read(client, READ_SIZE, h2->mid_request);
    if (len > 0)
        take_input(h2);
    else if (len != IO_AGAIN)
        lose(h2, len == IO_EOF ? LEFT_BY_CLOSE : LEFT_UNTIMED);
    return len;
}

static void read_frames(struct app_session *h2)
{
    for (unsigned reads = 0; reads < READS_PER_TURN; reads++) {
        if (h2->is_lost || read_once(h2) == IO_AGAIN)
            return;
    }
    task_yield(&h2->client->task);
}

bool app_session_catch_up(struct app_session *h2)
{
    struct stream *stream = &h2->client->stream;
    if (!h2->is_lost && stream_peek(stream) != IO_AGAIN) {
        /* What comes from now on may have no end. TLS holds less than one read. */
        int unread = 0;
        ioctl(stream->fd, FIONREAD, &unread);
        ssize_t left = unread + (ssize_t)READ_SIZE;
        do
            left -= MAX(read_once(h2), 1);
        while (!h2->is_lost && left > 0 && stream_peek(stream) != IO_AGAIN);
        task_wake(&h2->client->task);
        if (left <= 0)
            return true;
    }
    /* TLS also says to wait when it has had enough of records with no data. */
    return h2->is_lost || !stream->readable;
}

/* Nothing else can come on the connection until this head has ended. */
static void await_rest_of_head(struct app_session *h2)
{
    struct app_stream *stream = h2->in_head;
    struct client *client = h2->client;
    struct failure failure;
    if (stream->head_size > SMALL_SHARE && budget_is_tight(client_budget(client)))
        request_fail_for_memory(&failure);
    else if (task_due(&client->task, stream->since + client_limits(client)->client_head_timeout))
        request_fail_as_slow(&failure);
    else
        return;
    app_stream_end_head(stream, &failure);
}

/* Writing */

/* nghttp2 keeps a copy of a head until it is sent, so it gets one only when there is room. */
static void write_frames(struct app_session *h2)
{
    struct client *client = h2->client;
    struct buf *output = &client->output;
    for (bool has_more = true; client_flush(client) && has_more && !client->gone;) {
        const size_t batch = buf_allowance(output, H2_WRITE_BATCH);
        while (has_more && buf_len(output) < batch) {
            const uint8_t *frame;
            size_t before = buf_len(output);
            ssize_t len = nghttp2_session_mem_send(h2->session, &frame);
            if (len > 0)
                buf_append(output, (struct slice){(const char *)frame, (size_t)len});
            has_more = app_response_submit_next(h2) || buf_len(output) > before;
        }
    }
}

/* Ending */

static void session_free(struct app_session *h2)
{
    for (struct app_stream *next, *each = LIST_FIRST(&h2->streams); each; each = next) {
        next = LIST_NEXT(each, link);
        app_stream_free(each);
    }
    nghttp2_session_del(h2->session);
    h2->client->http2 = NULL;
    free(h2);
}

void http2_abort(struct app_session *h2)
{
    if (!h2->is_lost) {
        goaway_finalise(h2);
        write_frames(h2);
    }
    session_free(h2);
}

/* The app sends frames as it reads, and a closed socket would answer those with a reset. */
static bool await_delivery(struct client *client)
{
    if (tcp_unacknowledged(client->stream.fd) == 0 || client->address.any.sa_family == AF_UNIX ||
        task_due(&client->task, client->since + client_limits(client)->client_stall_timeout))
        return false;
    task_wake_at(&client->task, task_now(&client->task) + CLOSING_GRACE / 8);
    return true;
}

/* True once nghttp2 has written all that it ever will. */
static bool converse(struct app_session *h2)
{
    struct client *client = h2->client;
    goaway_check(h2);
    write_frames(h2);
    if (client->gone) {
        /* What it sent before it left is still to be read, and may be a whole request. */
        if (app_session_catch_up(h2))
            lose(h2, LEFT_UNTIMED);
        task_yield(&client->task);
        return h2->is_lost;
    }
    if (buf_len(&client->output) == 0)
        return !nghttp2_session_want_read(h2->session) && !nghttp2_session_want_write(h2->session);
    if (task_due(&client->task, client->since + client_limits(client)->client_stall_timeout))
        drop(h2, "it stopped reading (limits.client_stall_timeout)");
    return h2->is_lost;
}

bool http2_step(struct app_session *h2)
{
    struct client *client = h2->client;
    assert(client->state == CLIENT_IN_HTTP2);
    read_frames(h2);
    if (h2->in_head)
        await_rest_of_head(h2);
    while (!TAILQ_EMPTY(&h2->unadmitted) && app_stream_admit(TAILQ_FIRST(&h2->unadmitted)))
        continue;
    pin_check(&client->pin);
    bool is_over = h2->is_lost || converse(h2);
    if (!is_over)
        return false;
    /* Streams are still open here only if nghttp2 has ended the connection over an error. */
    close_streams(h2, LEFT_UNSERVED);
    if (h2->stream_count > 0 || (!h2->is_lost && await_delivery(client)))
        return false;
    session_free(h2);
    client_finish(client, END_LINGER);
    return true;
}

void http2_reconsider(struct app_session *h2)
{
    h2->goaway.is_outdated = true;
    struct app_stream *stream;
    LIST_FOREACH (stream, &h2->streams, link)
        task_wake(&stream->task);
}

void http2_start(struct client *client)
{
    assert(client->state == CLIENT_READING);
    client->served = false; /* what came before its CONNECT does not count */
    struct app_session *h2 = client->http2 = xmalloc(sizeof(*h2));
    *h2 = (struct app_session){.client = client, .idle_since = client->since};
    TAILQ_INIT(&h2->unadmitted);
    TAILQ_INIT(&h2->unsent);
    h2->session = app_frames_new(h2);
    windows_init(
        &h2->windows, h2->session, &client->task.loop->buffers.budget, task_now(&client->task),
        FIRST_WINDOW,
        (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_MOST_STREAMS});
    client_enter(client, CLIENT_IN_HTTP2);
    take_input(h2);
}
