#include "admin/server.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "http/body.h"
#include "http/parser.h"
#include "http/writer.h"
#include "net/stream.h"

#define MAX_VISITORS 64
#define MAX_HEAD_SIZE (32 * KIB) /* a browser sends the cookies of everything on localhost */
#define MAX_BODY_SIZE (4 * KIB)
#define REQUEST_TIMEOUT (10 * SECOND)
#define REPLY_TIMEOUT (30 * SECOND)
#define ACCEPT_PAUSE (100 * MILLISECOND)

enum visitor_state {
    VISITOR_READING,
    VISITOR_POSTPONED,
    VISITOR_REPLYING,
};

/* One connection. */
struct visitor {
    struct server *server;
    struct task task;
    struct stream stream;
    struct buf input, output;
    uint32_t scanned;
    enum visitor_state state;
    mono_t deadline;
    TAILQ_ENTRY(visitor) link;

    struct admin_request request;
    bool wants_body;      /* the method is not HEAD */
    const char *awaited;  /* while postponed */
    struct parts *parts;  /* the rest of the reply, if any */
    enum framing framing; /* of those parts */
};

struct server {
    struct upstreams *upstreams;
    request_handler *handle;
    void *context;

    struct task task;
    struct event *listener;         /* NULL if off */
    TAILQ_HEAD(, visitor) visitors; /* longest without a request first */
    unsigned visitor_count;
};

static struct visitor *visitor_of(struct admin_request *request)
{
    return CONTAINER_OF(request, struct visitor, request);
}

static void drop_parts(struct visitor *visitor)
{
    if (visitor->parts)
        visitor->parts->free(visitor->parts);
    visitor->parts = NULL;
}

static void visitor_free(struct visitor *visitor)
{
    TAILQ_REMOVE(&visitor->server->visitors, visitor, link);
    visitor->server->visitor_count--;
    drop_parts(visitor);
    stream_close(&visitor->stream);
    buf_clear(&visitor->input);
    buf_clear(&visitor->output);
    buf_clear(&visitor->request.fields);
    task_cancel(&visitor->task);
    free(visitor);
}

/* Replies */

static void begin_reply(struct visitor *visitor, unsigned status)
{
    struct admin_request *request = &visitor->request;
    write_status_line(&visitor->output, status, slice_of(status_reason(status)));
    buf_append(&visitor->output, buf_slice(&request->fields));
    buf_clear(&request->fields);
    write_persistence(&visitor->output, request->keep_alive, NEVER);
    buf_append(&visitor->output, SLICE("\r\n"));
    visitor->state = VISITOR_REPLYING;
    task_wake(&visitor->task);
}

void server_reply(struct admin_request *request, unsigned status, struct slice body)
{
    struct visitor *visitor = visitor_of(request);
    buf_printf(&request->fields, "Content-Length: %zu\r\n", body.len);
    begin_reply(visitor, status);
    if (visitor->wants_body)
        buf_append(&visitor->output, body);
}

void server_reply_in_parts(struct admin_request *request, struct parts *parts)
{
    struct visitor *visitor = visitor_of(request);
    struct buf first = {0};
    if (!parts->next(parts, &first)) {
        parts->free(parts);
        server_reply(request, 200, buf_slice(&first));
        buf_clear(&first);
        return;
    }
    visitor->parts = parts;
    visitor->framing = request->head->http10 ? FRAMING_UNTIL_CLOSE : FRAMING_CHUNKED;
    if (visitor->framing == FRAMING_CHUNKED)
        write_field(&request->fields, SLICE("Transfer-Encoding"), SLICE("chunked"));
    else
        request->keep_alive = false;
    begin_reply(visitor, 200);
    if (visitor->wants_body)
        body_write(&visitor->output, visitor->framing, buf_slice(&first));
    else
        drop_parts(visitor);
    buf_clear(&first);
}

void server_postpone(struct admin_request *request, const char *event)
{
    visitor_of(request)->state = VISITOR_POSTPONED;
    visitor_of(request)->awaited = event;
}

struct admin_request *server_resume(struct server *server, const char *event)
{
    struct visitor *visitor;
    TAILQ_FOREACH (visitor, &server->visitors, link) {
        if (visitor->state == VISITOR_POSTPONED && strcmp(visitor->awaited, event) == 0)
            return &visitor->request;
    }
    return NULL;
}

static void await_request(struct visitor *visitor)
{
    const struct limits *limits = &visitor->server->upstreams->config->limits;
    visitor->state = VISITOR_READING;
    visitor->deadline = clock_now() + MIN(REQUEST_TIMEOUT, limits->client_head_timeout);
}

static void write_next_part(struct visitor *visitor)
{
    struct buf part = {0};
    bool more = visitor->parts->next(visitor->parts, &part);
    body_write(&visitor->output, visitor->framing, buf_slice(&part));
    buf_clear(&part);
    if (!more) {
        body_write_end(&visitor->output, visitor->framing, SLICE(""));
        drop_parts(visitor);
    }
}

/* False if the connection has ended. */
static bool send_reply(struct visitor *visitor)
{
    ssize_t result = stream_flush(&visitor->stream, &visitor->output);
    if (result < 0)
        return result == IO_AGAIN;
    if (visitor->parts) {
        write_next_part(visitor);
    } else if (visitor->request.keep_alive) {
        await_request(visitor);
    } else {
        stream_shutdown(&visitor->stream);
        closer_add(&visitor->server->upstreams->io->closer, stream_detach(&visitor->stream));
        return false;
    }
    task_yield(&visitor->task);
    return true;
}

/* Requests */

/* Finds where the request ends, if all of it is in `input`. */
static enum parse_result measure_body(const struct head *head, struct slice input, size_t *end,
                                      struct failure *failure)
{
    struct body body;
    body_start(&body, head->framing, head->length);
    struct slice rest = slice_first(slice_from(input, head->text.len), MAX_BODY_SIZE);
    struct body_piece piece = {.consumed = 1};
    const char *fault = NULL;
    for (*end = head->text.len; !fault && !body_is_done(&body) && piece.consumed > 0;) {
        fault = body_read(&body, slice_from(rest, *end - head->text.len), &piece);
        *end += piece.consumed;
    }
    if (!fault && body_is_done(&body))
        return PARSE_DONE;
    if (!fault && rest.len < MAX_BODY_SIZE && head->length <= MAX_BODY_SIZE)
        return PARSE_MORE;
    failure_set(failure, ERROR_HTTP_REQUEST_ERROR, "%s", fault ? fault : "the body is too large");
    failure->status = fault ? 400 : 413;
    return PARSE_FAILED;
}

static void begin_request(struct visitor *visitor, const struct head *head)
{
    struct server *server = visitor->server;
    TAILQ_REMOVE(&server->visitors, visitor, link);
    TAILQ_INSERT_TAIL(&server->visitors, visitor, link);
    visitor->deadline = clock_now() + REPLY_TIMEOUT;
    visitor->wants_body = !head || !slice_equal(head->method, SLICE("HEAD"));
    visitor->request = (struct admin_request){
        .head = head, .fd = visitor->stream.fd, .keep_alive = head && head->keep_alive};
}

static void refuse(struct visitor *visitor, const struct failure *failure)
{
    begin_request(visitor, NULL);
    buf_printf(&visitor->request.fields,
               "Content-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\n");
    char *line = xasprintf("%s\n", failure->cause);
    server_reply(&visitor->request, failure->status == 413 ? 413 : 400, slice_of(line));
    free(line);
}

/* False if more input is needed. */
static bool take_request(struct visitor *visitor)
{
    buf_consume(&visitor->input, leading_line_breaks(buf_slice(&visitor->input)));
    struct head_input input = {buf_slice(&visitor->input), MAX_HEAD_SIZE, &visitor->scanned};
    struct head head;
    struct failure failure;
    size_t end = 0;
    enum parse_result result = input.bytes.len ? request_parse(&head, input, &failure) : PARSE_MORE;
    if (result == PARSE_MORE)
        return false;
    visitor->scanned = 0;
    if (result == PARSE_DONE)
        result = measure_body(&head, input.bytes, &end, &failure);
    if (result == PARSE_FAILED) {
        refuse(visitor, &failure);
    } else if (result == PARSE_DONE) {
        begin_request(visitor, &head);
        visitor->server->handle(&visitor->request, visitor->server->context);
        visitor->request.head = NULL;
        buf_consume(&visitor->input, end);
    }
    return result != PARSE_MORE;
}

/* False if the connection has ended. */
static bool read_request(struct visitor *visitor)
{
    if (take_request(visitor))
        return true;
    ssize_t len = stream_fill(&visitor->stream, &visitor->input, MAX_HEAD_SIZE);
    if (len > 0 && !take_request(visitor))
        task_yield(&visitor->task);
    return len > 0 || len == IO_AGAIN;
}

/* It takes at most one request or writes one part in a turn, so that the proxy's work goes on. */
static void run_visitor(struct task *task)
{
    struct visitor *visitor = CONTAINER_OF(task, struct visitor, task);
    bool open = visitor->state == VISITOR_POSTPONED ||
                (visitor->state == VISITOR_READING ? read_request(visitor) : send_reply(visitor));
    if (!open || task_due(task, visitor->deadline))
        visitor_free(visitor);
}

/* Connections */

static void admit(struct server *server, int fd)
{
    /* The newcomer stays, so that idle connections can't lock out a health check. */
    if (server->visitor_count == MAX_VISITORS)
        visitor_free(TAILQ_FIRST(&server->visitors));
    struct visitor *visitor = xcalloc(1, sizeof(*visitor));
    visitor->server = server;
    TAILQ_INSERT_TAIL(&server->visitors, visitor, link);
    server->visitor_count++;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    task_init(&visitor->task, server->task.loop, run_visitor);
    stream_open(&visitor->stream, fd, &visitor->task);
    await_request(visitor);
    task_wake(&visitor->task);
}

/* The listener's event fires once, so that it can rest while descriptors run short. */
static void accept_one(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, task);
    int fd = accept4(event_get_fd(server->listener), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        admit(server, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED &&
               !upstreams_shed_idle(server->upstreams)) {
        log_warn(server->upstreams->io->log, "the admin endpoint is out of file descriptors");
        task_wake_at(task, task_now(task) + ACCEPT_PAUSE);
        return;
    }
    event_add(server->listener, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *task)
{
    (void)fd, (void)what;
    task_wake(task);
}

void server_listen(struct server *server, int fd)
{
    if (server->listener) {
        int old = event_get_fd(server->listener);
        task_cancel(&server->task);
        event_free(server->listener);
        server->listener = NULL;
        close(old);
    }
    if (fd < 0)
        return;
    server->listener =
        must_exist(event_new(server->task.loop->events, fd, EV_READ, on_readable, &server->task));
    event_add(server->listener, NULL);
}

struct server *server_new(struct upstreams *upstreams, request_handler *handle, void *context)
{
    struct server *server = xmalloc(sizeof(*server));
    *server = (struct server){.upstreams = upstreams, .handle = handle, .context = context};
    TAILQ_INIT(&server->visitors);
    task_init(&server->task, upstreams->io->loop, accept_one);
    return server;
}

void server_free(struct server *server)
{
    server_listen(server, -1);
    for (struct visitor *visitor = TAILQ_FIRST(&server->visitors), *next; visitor; visitor = next) {
        next = TAILQ_NEXT(visitor, link);
        visitor_free(visitor);
    }
    free(server);
}
