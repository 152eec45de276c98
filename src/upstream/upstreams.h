/* Every route, and the pool, resolver and settings that they share. */
#pragma once

#include "net/io.h"
#include "upstream/route.h"

struct upstreams {
    struct io *io;
    struct config *config;
    struct pool pool;
    struct route *routes;      /* a uthash table */
    struct counters forgotten; /* of routes that are gone, so that totals never go down */

    struct task task;
    struct resolver *resolver;
    TAILQ_HEAD(, route) unused;
    unsigned unused_count;
    uint64_t last_route_id;
    bool draining;
};

/* Oldest first. */
#define FOR_EACH_ROUTE(each, upstreams) \
    for (struct route * (each) = (upstreams)->routes; (each); (each) = (each)->hh.next)

/* Takes a reference to the config. NULL if the resolver can't start. */
struct upstreams *upstreams_new(struct io *, struct config *, struct problem *);

/* Closes every connection. Free the proxy first. */
void upstreams_free(struct upstreams *);

/* Switches to a new snapshot. Warm connections stay unless the way to reach them changed. */
void upstreams_configure(struct upstreams *, struct config *);

/* For shutdown: opens no more connections ahead of need. */
void upstreams_stop_warming(struct upstreams *);

/* After EMFILE: closes spare descriptors, or else an idle connection. False if there are none. */
bool upstreams_shed_idle(struct upstreams *);

/* The sums over every route. */
struct pool_gauges upstreams_gauges(const struct upstreams *);
void upstreams_counters(const struct upstreams *, struct counters *total);
