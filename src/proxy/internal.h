/* What the proxy's own files share. */
#pragma once

#include "proxy/proxy.h"

#define VIA_SIZE sizeof("1.1 keepwarm-12345678")

struct proxy {
    struct io *io;
    struct upstreams *upstreams;
    struct proxy_counters counters;
    LIST_HEAD(, client) clients;
    LIST_HEAD(, entrance) entrances; /* the open ones */
    unsigned turned_away;            /* clients that are only being told no */
    unsigned cap;                    /* what the descriptors allow */
    unsigned paused;                 /* entrances that are waiting for a descriptor */
    struct task *drained;            /* set while shutting down */

    struct recycler spare_clients, spare_exchanges;
    char via[2][VIA_SIZE]; /* by whether the message was HTTP/1.0 */
    char date[sizeof("Sun, 06 Nov 1994 08:49:37 GMT")];
    mono_t date_expires;
};

/* Lives on, closed, until its last client has gone. */
struct entrance {
    struct proxy *proxy;
    int fd; /* -1 once closed */
    unsigned clients;
    union address address;
    bool dual_stack;
    char *rule_name; /* NULL for a general listener */
    struct destination destination;

    struct task task;
    struct event *event;
    bool paused;
    LIST_ENTRY(entrance) link;
};

static inline const struct config *proxy_config(const struct proxy *proxy)
{
    return proxy->upstreams->config;
}

/* The time of day, as a Date field gives it. */
struct slice proxy_date(struct proxy *);
/* Our entry for Via, or an empty slice if that is off. */
struct slice proxy_via(const struct proxy *, bool http10);

/* A client of this entrance has gone. */
void entrance_lose_client(struct entrance *);
