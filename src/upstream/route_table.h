/* The set of routes: what upstreams.c needs of route.c, and nothing else should. */
#pragma once

#include "upstream/upstreams.h"

/* Moves every route to its rule in `upstreams->config`, and warms those that it names. */
void routes_configure(struct upstreams *);

/* Forgets routes unused for too long, or too many. Returns when to look again. */
mono_t routes_forget_unused(struct upstreams *);

/* For routes with no connections left. */
void routes_free(struct upstreams *);

/* Files the route under a rule of the current config. It must not be in the table. */
void route_file(struct route *, const struct rule *);
struct route *route_find(const struct upstreams *, const struct rule *, const struct destination *);
/* For a route that dials somewhere new: forgets its address, TLS sessions and protocol. */
void route_start_afresh(struct route *);
void route_keep_warm(struct route *, bool warm);
