/* Accepts clients. */
#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "net/tcp.h"
#include "proxy/capture/port.h"
#include "proxy/session.h"

#define ACCEPTS_PER_TURN 64
/* No event tells that another process has freed a descriptor, and to try at once would spin. */
#define ACCEPT_PAUSE (100 * MILLISECOND)

static void publish_own_addresses(struct proxy *proxy)
{
    free(proxy->io->own_addresses);
    union address *own = NULL;
    size_t count = 0;
    struct proxy_listener *listener;
    LIST_FOREACH (listener, &proxy->listeners, link) {
        if (listener->address.any.sa_family == AF_UNIX)
            continue;
        own = xrealloc(own, (count + 2) * sizeof(*own));
        own[count++] = listener->address;
        if (listener->dual_stack)
            address_parse(&own[count++], "0.0.0.0", address_port(&listener->address));
    }
    proxy->io->own_addresses = own;
    proxy->io->own_address_count = count;
}

static void admit(struct proxy_listener *listener, int fd, union address *peer)
{
    if (listener->address.any.sa_family == AF_UNIX) {
        struct ucred credentials = {0};
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof(credentials)});
        *peer = (union address){.local = {AF_UNIX, credentials.pid}};
    }
    address_unmap(peer);
    if (listener->capture && capture_port_take_monitor(listener->capture, fd, peer))
        return;
    listener->proxy->counters.accepted++;
    session_start(listener, fd, peer);
}

/* While paused, clients wait in the backlog. It tries again when one leaves, or after a while. */
static void set_paused(struct proxy_listener *listener, bool paused)
{
    struct proxy *proxy = listener->proxy;
    if (paused)
        task_wake_at(&listener->task, task_now(&listener->task) + ACCEPT_PAUSE);
    if (paused == listener->paused)
        return;
    listener->paused = paused;
    if (paused) {
        log_warn(
            proxy->io->log,
            "out of file descriptors with %u clients; new ones wait (LimitNOFILE, or ulimit -n)",
            proxy->counters.clients);
        proxy->paused++;
        event_del(listener->event);
    } else {
        proxy->paused--;
        event_add(listener->event, NULL);
    }
}

enum acceptance {
    ACCEPTED,
    NOBODY_WAITING,
    NO_DESCRIPTOR,
};

static bool has_descriptors_to_spare(const struct proxy *proxy)
{
    const struct limits *limits = &proxy_config(proxy)->limits;
    unsigned clients = proxy->counters.clients;
    unsigned upstream = MIN(proxy->in_exchange, limits->max_total) + proxy->in_tunnel;
    return clients + upstream < proxy->descriptors &&
           (clients < proxy->cap || proxy->cap >= limits->max_clients);
}

static enum acceptance accept_one(struct proxy_listener *listener)
{
    struct proxy *proxy = listener->proxy;
    if (!has_descriptors_to_spare(proxy))
        return NO_DESCRIPTOR;
    union address peer = {0};
    int fd =
        accept4(listener->fd, &peer.any, &(socklen_t){sizeof(peer)}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        admit(listener, fd, &peer);
        return ACCEPTED;
    }
    /* With no descriptor free, accept() fails whether or not anyone is waiting. */
    if (errno == EAGAIN || errno == ECONNABORTED ||
        poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, 0) == 0)
        return NOBODY_WAITING;
    return upstreams_shed_idle(proxy->upstreams) ? NOBODY_WAITING : NO_DESCRIPTOR;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    task_wake(context);
}

/*
 * An accept that finds nobody is dear, as the kernel makes its socket first. Yet a crowd is best
 * taken together, since its requests then go out together and wake the upstream once.
 */
static unsigned accepts_due(const struct proxy_listener *listener)
{
    /* After a stall the whole queue is taken now, while it is known to be old. */
    if (listener->proxy->counters.clients == 0 &&
        task_now(&listener->task) - listener->queued_since <= AT_ONCE)
        return 1;
    if (listener->address.any.sa_family == AF_UNIX)
        return ACCEPTS_PER_TURN;
    unsigned waiting = tcp_accept_queue_length(listener->fd);
    return MIN(MAX(waiting, 1), ACCEPTS_PER_TURN);
}

static void close_now(struct proxy_listener *listener, bool serve_backlog)
{
    struct proxy *proxy = listener->proxy;
    if (!listener->has_backlog)
        listener->queued_since = proxy->io->loop->events_since;
    for (unsigned accepted = 0;
         serve_backlog && accepted < SOMAXCONN && accept_one(listener) == ACCEPTED;)
        accepted++;
    capture_port_free(listener->capture);
    listener->capture = NULL;
    set_paused(listener, false);
    event_free(listener->event);
    task_cancel(&listener->task);
    close(listener->fd);
    listener->fd = -1;
    LIST_REMOVE(listener, link);
    publish_own_addresses(proxy);

    struct client *client;
    LIST_FOREACH (client, &proxy->clients, link) {
        if (client->listener == listener)
            task_wake(&client->task);
    }
    proxy_listener_free_if_unused(listener);
    if (proxy->drained)
        task_wake(proxy->drained);
}

static void run(struct task *task)
{
    struct proxy_listener *listener = CONTAINER_OF(task, struct proxy_listener, task);
    if (listener->capture && capture_port_may_close(listener->capture)) {
        close_now(listener, true);
        return;
    }
    enum acceptance result = ACCEPTED;
    if (!listener->has_backlog)
        listener->queued_since = task->loop->events_since;
    unsigned due = accepts_due(listener);
    for (unsigned i = 0; i < due && result == ACCEPTED; i++)
        result = accept_one(listener);
    listener->has_backlog =
        result == NO_DESCRIPTOR || (result == ACCEPTED && due == ACCEPTS_PER_TURN);
    set_paused(listener, result == NO_DESCRIPTOR);
}

/* Accepted sockets inherit all of this. */
static void tune_tcp(struct proxy_listener *listener)
{
    int fd = listener->fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* The request has then come by the time of the accept, which saves a turn of the loop. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    /* The response can carry the request's acknowledgement, and save a packet. */
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){0}, sizeof(int));
    tcp_suit_path(fd, &listener->address);
    int v6_only = 1;
    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &v6_only, &(socklen_t){sizeof(v6_only)});
    listener->dual_stack = !v6_only && address_is_wildcard(&listener->address);
}

struct proxy_listener *proxy_listen(struct proxy *proxy, int fd, const struct rule *rule)
{
    struct loop *loop = proxy->io->loop;
    struct proxy_listener *listener = xmalloc(sizeof(*listener));
    *listener = (struct proxy_listener){.proxy = proxy, .fd = fd, .has_backlog = true};
    getsockname(fd, &listener->address.any, &(socklen_t){sizeof(listener->address)});
    if (listener->address.any.sa_family != AF_UNIX)
        tune_tcp(listener);
    proxy_listener_set_rule(listener, rule);
    task_init(&listener->task, loop, run);
    listener->event =
        must_exist(event_new(loop->events, fd, EV_READ | EV_PERSIST, on_readable, &listener->task));
    event_add(listener->event, NULL);
    task_wake(&listener->task);
    LIST_INSERT_HEAD(&proxy->listeners, listener, link);
    publish_own_addresses(proxy);
    return listener;
}

struct proxy_listener *proxy_listen_for_capture(struct proxy *proxy, int fd)
{
    struct proxy_listener *listener = proxy_listen(proxy, fd, NULL);
    listener->capture = capture_port_new(listener);
    /* The app may be waiting for the server to speak first. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){0}, sizeof(int));
    return listener;
}

void proxy_listener_set_rule(struct proxy_listener *listener, const struct rule *rule)
{
    free(listener->rule_name);
    listener->rule_name = rule ? xstrdup(rule->name) : NULL;
    listener->accepts_tls = rule && rule->settings.intercept;
    listener->limits_users = rule && rule_limits_users(rule);
    if (rule)
        rule_fixed_destination(rule, 0, &listener->destination);
}

void proxy_listener_close(struct proxy_listener *listener, bool serve_backlog)
{
    if (listener->capture && serve_backlog)
        capture_port_withdraw(listener->capture);
    else
        close_now(listener, serve_backlog);
}
