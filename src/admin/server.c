#include "admin/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <stdlib.h>

#define MAX_VISITORS 64
#define MAX_HEAD_SIZE (32 * KIB) /* a browser sends the cookies of everything on localhost */
#define MAX_BODY_SIZE (4 * KIB)
/* evhttp would wait for the end of a chunk-size line however long it grew. */
#define MAX_UNPARSED (2 * MAX_HEAD_SIZE)
#define REQUEST_TIMEOUT (10 * SECOND)
#define REPLY_TIMEOUT (30 * SECOND)
#define ACCEPT_PAUSE (100 * MILLISECOND)

/* One connection. evhttp owns it, and says when it closes. */
struct visitor {
    struct server *server;
    struct bufferevent *socket;
    struct evhttp_connection *connection; /* NULL until the first task or request */
    struct evbuffer_cb_entry *input_watch;
    mono_t deadline;
    bool dismissed;
    struct evhttp_request *request; /* whose reply is postponed, or is under way in `parts` */
    struct parts *parts;
    struct task task;
    TAILQ_ENTRY(visitor) link;
};

struct server {
    struct upstreams *upstreams;
    request_handler *handle;
    void *context;

    struct evhttp *http;
    struct evhttp_bound_socket *bound;
    struct event *accept_failed;
    struct task resume;
    TAILQ_HEAD(, visitor) visitors; /* longest without a request first */
    unsigned visitor_count;
};

static void drop_parts(struct visitor *visitor)
{
    if (visitor->parts)
        visitor->parts->free(visitor->parts);
    visitor->parts = NULL;
}

/* The caller is about to end the reply. */
static struct evhttp_request *take_request(struct visitor *visitor)
{
    struct evhttp_request *request = visitor->request;
    visitor->request = NULL;
    return request;
}

static void visitor_free(struct visitor *visitor)
{
    drop_parts(visitor);
    /* When a connection fails, evhttp leaves an unfinished reply to its writer. */
    if (visitor->request && !evhttp_request_get_connection(visitor->request))
        evhttp_request_free(visitor->request);
    TAILQ_REMOVE(&visitor->server->visitors, visitor, link);
    visitor->server->visitor_count--;
    evbuffer_remove_cb_entry(bufferevent_get_input(visitor->socket), visitor->input_watch);
    bufferevent_decref(visitor->socket);
    task_cancel(&visitor->task);
    free(visitor);
}

static void on_close(struct evhttp_connection *connection, void *visitor)
{
    (void)connection;
    visitor_free(visitor);
}

static void set_deadline(struct visitor *visitor, duration_t from_now)
{
    visitor->deadline = clock_now() + from_now;
    task_wake_at(&visitor->task, visitor->deadline);
}

static void await_request(struct visitor *visitor)
{
    const struct limits *limits = &visitor->server->upstreams->config->limits;
    set_deadline(visitor, MIN(REQUEST_TIMEOUT, limits->client_head_timeout));
}

static void dismiss(struct visitor *visitor)
{
    visitor->dismissed = true;
    task_wake(&visitor->task);
}

/* evhttp has no hook for a new connection, but makes it the argument of the socket's callbacks. */
static bool find_connection(struct visitor *visitor)
{
    void *connection;
    bufferevent_getcb(visitor->socket, NULL, NULL, NULL, &connection);
    visitor->connection = connection;
    if (connection)
        evhttp_connection_set_closecb(connection, on_close, visitor);
    return connection != NULL;
}

static void run_visitor(struct task *task)
{
    struct visitor *visitor = CONTAINER_OF(task, struct visitor, task);
    if (!visitor->connection && !find_connection(visitor))
        visitor_free(visitor);
    else if (visitor->dismissed || task_due(task, visitor->deadline))
        evhttp_connection_free(visitor->connection);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *visitor)
{
    (void)change;
    if (evbuffer_get_length(input) > MAX_UNPARSED)
        dismiss(visitor);
}

/* The newcomer stays, so that idle connections can't lock out a health check. */
static void make_room(struct server *server)
{
    if (server->visitor_count < MAX_VISITORS)
        return;
    struct visitor *oldest = TAILQ_FIRST(&server->visitors);
    while (oldest && oldest->dismissed)
        oldest = TAILQ_NEXT(oldest, link);
    if (oldest)
        dismiss(oldest);
}

static struct bufferevent *on_accept(struct event_base *events, void *context)
{
    struct server *server = context;
    make_room(server);

    struct visitor *visitor = xcalloc(1, sizeof(*visitor));
    visitor->server = server;
    visitor->socket = must_exist(bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_incref(visitor->socket);
    visitor->input_watch =
        must_exist(evbuffer_add_cb(bufferevent_get_input(visitor->socket), on_input, visitor));
    TAILQ_INSERT_TAIL(&server->visitors, visitor, link);
    server->visitor_count++;

    task_init(&visitor->task, server->upstreams->io->loop, run_visitor);
    await_request(visitor);
    task_wake(&visitor->task);
    return visitor->socket;
}

static void on_reply_sent(struct evhttp_request *request, void *visitor)
{
    (void)request;
    await_request(visitor);
}

static struct visitor *visitor_of(struct server *server, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct visitor *visitor = TAILQ_FIRST(&server->visitors);
    while (visitor->socket != evhttp_connection_get_bufferevent(connection))
        visitor = TAILQ_NEXT(visitor, link);
    return visitor;
}

static void on_part_sent(struct evhttp_connection *, void *context);

static void send_part(struct visitor *visitor, struct buf *part, bool more)
{
    struct evbuffer *bytes = must_exist(evbuffer_new());
    evbuffer_add(bytes, buf_slice(part).ptr, buf_len(part));
    buf_clear(part);
    evhttp_send_reply_chunk_with_cb(visitor->request, bytes, more ? on_part_sent : NULL, visitor);
    evbuffer_free(bytes);
    if (!more) {
        drop_parts(visitor);
        evhttp_send_reply_end(take_request(visitor));
    }
}

static void on_part_sent(struct evhttp_connection *connection, void *context)
{
    (void)connection;
    struct visitor *visitor = context;
    struct buf part = {0};
    bool more = visitor->parts->next(visitor->parts, &part);
    send_part(visitor, &part, more);
}

void server_postpone(struct server *server, struct evhttp_request *request)
{
    visitor_of(server, request)->request = request;
}

struct evhttp_request *server_resume(struct server *server, const char *path)
{
    struct visitor *visitor;
    TAILQ_FOREACH (visitor, &server->visitors, link) {
        const struct evhttp_request *request = visitor->request;
        if (request &&
            strcmp(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)), path) == 0)
            return take_request(visitor);
    }
    return NULL;
}

void server_send_parts(struct server *server, struct evhttp_request *request, struct buf *first,
                       struct parts *parts)
{
    struct visitor *visitor = visitor_of(server, request);
    visitor->request = request;
    visitor->parts = parts;
    /* For HTTP/1.0 with keep-alive, evhttp would declare a length of 0. */
    struct evkeyvalq *headers = evhttp_request_get_input_headers(request);
    const char *connection = evhttp_find_header(headers, "Connection");
    if (connection && strncasecmp(connection, "keep-alive", strlen("keep-alive")) == 0)
        evhttp_remove_header(headers, "Connection");
    evhttp_send_reply_start(request, HTTP_OK, NULL);
    send_part(visitor, first, true);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct server *server = context;
    struct visitor *visitor = visitor_of(server, request);
    /* After a long turn, the loop accepts and reads before any task runs. */
    find_connection(visitor);
    TAILQ_REMOVE(&server->visitors, visitor, link);
    TAILQ_INSERT_TAIL(&server->visitors, visitor, link);
    set_deadline(visitor, REPLY_TIMEOUT);
    evhttp_request_set_on_complete_cb(request, on_reply_sent, visitor);
    server->handle(server, request, server->context);
}

/*
 * Left enabled, the listener would spin. evhttp keeps this callback's argument for itself, so the
 * server is reached through an event that a listening socket never raises.
 */
static void on_listener_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    evconnlistener_disable(listener);
    event_base_active_by_fd(evconnlistener_get_base(listener), evconnlistener_get_fd(listener),
                            EV_CLOSED);
}

static void on_accept_failed(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct server *server = context;
    bool freed_some = upstreams_shed_idle(server->upstreams);
    if (!freed_some)
        log_warn(server->upstreams->io->log, "the admin endpoint is out of file descriptors");
    task_wake_at(&server->resume, clock_now() + (freed_some ? MILLISECOND : ACCEPT_PAUSE));
}

static void resume_accepting(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, resume);
    evconnlistener_enable(evhttp_bound_socket_get_listener(server->bound));
}

void server_listen(struct server *server, int fd)
{
    if (server->bound) {
        task_cancel(&server->resume);
        event_free(server->accept_failed);
        evhttp_del_accept_socket(server->http, server->bound);
        server->bound = NULL;
    }
    if (fd < 0)
        return;
    server->bound = must_exist(evhttp_accept_socket_with_handle(server->http, fd));
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(server->bound), on_listener_error);
    server->accept_failed = must_exist(event_new(server->upstreams->io->loop->events, fd,
                                                 EV_CLOSED | EV_PERSIST, on_accept_failed, server));
    event_add(server->accept_failed, NULL);
}

struct server *server_new(struct upstreams *upstreams, request_handler *handle, void *context)
{
    struct server *server = xmalloc(sizeof(*server));
    *server = (struct server){
        .upstreams = upstreams,
        .handle = handle,
        .context = context,
        .http = must_exist(evhttp_new(upstreams->io->loop->events)),
    };
    TAILQ_INIT(&server->visitors);
    task_init(&server->resume, upstreams->io->loop, resume_accepting);
    evhttp_set_max_headers_size(server->http, MAX_HEAD_SIZE);
    evhttp_set_max_body_size(server->http, MAX_BODY_SIZE);
    evhttp_set_allowed_methods(server->http, UINT16_MAX); /* so that the handler can say 405 */
    evhttp_set_bevcb(server->http, on_accept, server);
    evhttp_set_gencb(server->http, on_request, server);
    return server;
}

void server_free(struct server *server)
{
    server_listen(server, -1);
    evhttp_free(server->http);
    for (struct visitor *visitor = TAILQ_FIRST(&server->visitors), *next; visitor; visitor = next) {
        next = TAILQ_NEXT(visitor, link);
        visitor_free(visitor);
    }
    free(server);
}
