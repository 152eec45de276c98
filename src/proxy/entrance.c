/* Accepts clients, and decides whom to let in. */
#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "net/tcp.h"
#include "proxy/client.h"
#include "proxy/internal.h"

#define ACCEPTS_PER_TURN 64
#define PAUSE (100 * MILLISECOND)

static void publish_own_addresses(struct proxy *proxy)
{
    free(proxy->io->own_addresses);
    union address *own = NULL;
    size_t count = 0;
    struct entrance *entrance;
    LIST_FOREACH (entrance, &proxy->entrances, link) {
        if (entrance->address.any.sa_family == AF_UNIX)
            continue;
        own = xrealloc(own, (count + 2) * sizeof(*own));
        own[count++] = entrance->address;
        if (entrance->dual_stack)
            address_parse(&own[count++], "0.0.0.0", address_port(&entrance->address));
    }
    proxy->io->own_addresses = own;
    proxy->io->own_address_count = count;
}

static void admit(struct entrance *entrance, int fd, union address *peer)
{
    struct proxy *proxy = entrance->proxy;
    const struct config *config = proxy_config(proxy);
    if (entrance->address.any.sa_family == AF_UNIX) {
        struct ucred credentials = {0};
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof(credentials)});
        *peer = (union address){.local = {AF_UNIX, credentials.pid}};
    }
    address_unmap(peer);

    struct failure refusal;
    refusal.type = ERROR_NONE;
    if (!config_allows_client(config, peer))
        failure_set(&refusal, ERROR_HTTP_REQUEST_DENIED,
                    "this client may not use the proxy (allow)");
    else if (proxy->counters.clients >= config->limits.max_clients)
        failure_set(&refusal, ERROR_CONNECTION_LIMIT_REACHED,
                    "too many clients are connected (limits.max_clients)");
    entrance->clients++;
    proxy->counters.accepted++;
    client_start(entrance, fd, peer, refusal.type ? &refusal : NULL);
}

/* While paused, clients wait in the backlog. It tries again when one leaves, or after a while. */
static void set_paused(struct entrance *entrance, bool paused)
{
    struct proxy *proxy = entrance->proxy;
    if (paused)
        task_wake_at(&entrance->task, task_now(&entrance->task) + PAUSE);
    if (paused == entrance->paused)
        return;
    entrance->paused = paused;
    if (paused) {
        log_warn(
            proxy->io->log,
            "out of file descriptors with %u clients; new ones wait (LimitNOFILE, or ulimit -n)",
            proxy->counters.clients);
        proxy->paused++;
        event_del(entrance->event);
    } else {
        proxy->paused--;
        event_add(entrance->event, NULL);
    }
}

enum acceptance {
    ACCEPTED,
    NOBODY_WAITING,
    NO_DESCRIPTOR,
};

static enum acceptance accept_one(struct entrance *entrance)
{
    struct proxy *proxy = entrance->proxy;
    if (proxy->counters.clients >= proxy->cap &&
        proxy->cap < proxy_config(proxy)->limits.max_clients)
        return NO_DESCRIPTOR;
    union address peer = {0};
    int fd =
        accept4(entrance->fd, &peer.any, &(socklen_t){sizeof(peer)}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        admit(entrance, fd, &peer);
        return ACCEPTED;
    }
    /* With no descriptor free, accept() fails whether or not anyone is waiting. */
    if (errno == EAGAIN || errno == ECONNABORTED ||
        poll(&(struct pollfd){.fd = entrance->fd, .events = POLLIN}, 1, 0) == 0)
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
static unsigned accepts_due(const struct entrance *entrance)
{
    if (entrance->proxy->counters.clients == 0)
        return 1;
    if (entrance->address.any.sa_family == AF_UNIX)
        return ACCEPTS_PER_TURN;
    unsigned waiting = tcp_accept_queue_length(entrance->fd);
    return MIN(MAX(waiting, 1), ACCEPTS_PER_TURN);
}

static void run(struct task *task)
{
    struct entrance *entrance = CONTAINER_OF(task, struct entrance, task);
    enum acceptance result = ACCEPTED;
    for (unsigned due = accepts_due(entrance); due > 0 && result == ACCEPTED; due--)
        result = accept_one(entrance);
    set_paused(entrance, result == NO_DESCRIPTOR);
}

static void resume_all(struct proxy *proxy)
{
    struct entrance *entrance;
    LIST_FOREACH (entrance, &proxy->entrances, link)
        task_wake(&entrance->task);
}

void proxy_cap_clients(struct proxy *proxy, unsigned most)
{
    proxy->cap = most;
    resume_all(proxy);
}

unsigned proxy_max_clients(const struct proxy *proxy)
{
    return MIN(proxy->cap, proxy_config(proxy)->limits.max_clients);
}

/* Accepted sockets inherit all of this. */
static void tune_tcp(struct entrance *entrance)
{
    int fd = entrance->fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* The request has then come by the time of the accept, which saves a turn of the loop. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    /* The response can carry the request's acknowledgement, and save a packet. */
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){0}, sizeof(int));
    tcp_suit_path(fd, &entrance->address);
    int v6_only = 1;
    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &v6_only, &(socklen_t){sizeof(v6_only)});
    entrance->dual_stack = !v6_only && address_is_wildcard(&entrance->address);
}

struct entrance *proxy_listen(struct proxy *proxy, int fd, const struct rule *rule)
{
    struct loop *loop = proxy->io->loop;
    struct entrance *entrance = xmalloc(sizeof(*entrance));
    *entrance = (struct entrance){.proxy = proxy, .fd = fd};
    getsockname(fd, &entrance->address.any, &(socklen_t){sizeof(entrance->address)});
    if (entrance->address.any.sa_family != AF_UNIX)
        tune_tcp(entrance);
    entrance_set_rule(entrance, rule);
    task_init(&entrance->task, loop, run);
    entrance->event =
        must_exist(event_new(loop->events, fd, EV_READ | EV_PERSIST, on_readable, &entrance->task));
    event_add(entrance->event, NULL);
    LIST_INSERT_HEAD(&proxy->entrances, entrance, link);
    publish_own_addresses(proxy);
    return entrance;
}

void entrance_set_rule(struct entrance *entrance, const struct rule *rule)
{
    free(entrance->rule_name);
    entrance->rule_name = rule ? xstrdup(rule->name) : NULL;
    if (rule)
        rule_fixed_destination(rule, 0, &entrance->destination);
}

static void free_if_unused(struct entrance *entrance)
{
    if (entrance->fd >= 0 || entrance->clients > 0)
        return;
    free(entrance->rule_name);
    free(entrance);
}

void entrance_close(struct entrance *entrance, bool serve_backlog)
{
    struct proxy *proxy = entrance->proxy;
    for (unsigned accepted = 0;
         serve_backlog && accepted < SOMAXCONN && accept_one(entrance) == ACCEPTED;)
        accepted++;
    set_paused(entrance, false);
    event_free(entrance->event);
    task_cancel(&entrance->task);
    close(entrance->fd);
    entrance->fd = -1;
    LIST_REMOVE(entrance, link);
    publish_own_addresses(proxy);

    struct client *client;
    LIST_FOREACH (client, &proxy->clients, link) {
        if (client->entrance == entrance)
            task_wake(&client->task);
    }
    free_if_unused(entrance);
}

void entrance_lose_client(struct entrance *entrance)
{
    struct proxy *proxy = entrance->proxy;
    if (proxy->paused)
        resume_all(proxy);
    if (proxy->drained)
        task_wake(proxy->drained);
    entrance->clients--;
    free_if_unused(entrance);
}
