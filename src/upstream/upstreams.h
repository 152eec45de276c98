/* Starts, reconfigures and stops the routes together, and does what their pool asks for. */
#pragma once

#include "upstream/connection.h"
#include "upstream/view.h"

/* Takes a reference to the config. NULL if the resolver can't start. */
struct upstreams *upstreams_new(struct io *, struct config *, struct problem *);

/* Closes every connection. Free the proxy first. */
void upstreams_free(struct upstreams *);

/* Switches to a new snapshot. Warm connections stay unless the way to reach them changed. */
void upstreams_configure(struct upstreams *, struct config *);

/* For shutdown: opens no more connections ahead of need. */
void upstreams_stop_warming(struct upstreams *);

/* Does what the pool still has to do in this turn, so that its gauges are up to date. */
void upstreams_settle(struct upstreams *);

/* The sums over every route. */
void upstreams_counters(const struct upstreams *, struct counters *total);
static inline struct pool_gauges upstreams_gauges(const struct upstreams *upstreams)
{
    return upstreams->pool.gauges;
}
