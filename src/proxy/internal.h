/* What the proxy's own files share. */
#pragma once

#include <assert.h>

#include "proxy/apps.h"
#include "proxy/proxy.h"

#define VIA_SIZE sizeof("1.1 keepwarm-12345678")
/* An app that leaves this soon after its last byte never meant to wait for an answer. */
#define AT_ONCE (20 * MILLISECOND)
/* Most calls and tunnels end sooner, and so never cost the calls that set up TCP keepalive. */
#define KEEP_ALIVE_AFTER SECOND

struct proxy {
    struct io *io;
    struct upstreams *upstreams;
    struct proxy_counters counters;
    LIST_HEAD(, client) clients;
    LIST_HEAD(, proxy_listener) listeners; /* the open ones */
    unsigned turned_away;                  /* clients that are only being told no */
    unsigned in_exchange, in_tunnel;       /* requests and clients in those */
    unsigned descriptors;                  /* for clients and upstream connections together */
    unsigned cap;                          /* the most clients that those allow */
    unsigned paused;                       /* listeners that are waiting for a descriptor */
    struct task *drained;                  /* set while shutting down */
    bool drains_for_upgrade;
    int socket_table;
    struct peer_names *names;
    struct apps apps;
    struct interceptor *interceptor;

    struct recycler spare_clients, spare_channels, spare_streams, spare_exchanges;
    char via[2][VIA_SIZE]; /* by whether the message was HTTP/1.0 */
    char date[sizeof("Sun, 06 Nov 1994 08:49:37 GMT")];
    mono_t date_expires;
};

/* Lives on, closed, until its last client has gone. */
struct proxy_listener {
    struct proxy *proxy;
    int fd; /* -1 once closed */
    unsigned clients;
    union address address;
    bool dual_stack;
    char *rule_name; /* NULL for a general listener */
    struct destination destination;
    bool accepts_tls;             /* its rule intercepts */
    bool limits_users;            /* its rule does */
    struct capture_port *capture; /* NULL unless it is open, and takes captured connections */

    struct task task;
    struct event *event;
    bool paused;
    bool has_backlog;    /* clients may have been left in the queue last time */
    mono_t queued_since; /* how early those in the queue may have come */
    LIST_ENTRY(proxy_listener) link;
};

static inline const struct config *proxy_config(const struct proxy *proxy)
{
    return proxy->upstreams->config;
}

/* Our entry for Via, or an empty slice if that is off and not `needed`. */
static inline struct slice proxy_via(const struct proxy *proxy, bool http10, bool needed)
{
    return (struct slice){proxy->via[http10],
                          proxy_config(proxy)->via || needed ? VIA_SIZE - 1 : 0};
}

static inline void proxy_wake_listeners(struct proxy *proxy)
{
    struct proxy_listener *listener;
    LIST_FOREACH (listener, &proxy->listeners, link)
        task_wake(&listener->task);
}

static inline void proxy_listener_free_if_unused(struct proxy_listener *listener)
{
    if (listener->fd >= 0 || listener->clients > 0)
        return;
    free(listener->rule_name);
    free(listener);
}
