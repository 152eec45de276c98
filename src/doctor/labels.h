/*
 * Which routes get metric labels of their own. The others are summed, so that a crawler can't flood
 * Prometheus. A count never moves between labels, so no counter jumps or goes down.
 */
#pragma once

#include "doctor/overview.h"

#define MAX_LABELLED_ROUTES 300
/* The remainder is kept for hosts that a rule names, which matter most. */
#define MAX_LABELLED_UNNAMED 200

struct labelled_route {
    const struct route *route; /* valid until the loop next runs */
    uint64_t id;
    bool named;
    struct counters counters;
};

/* Zeroed is empty. */
struct labels {
    struct labelled_route *routes; /* by rising id */
    size_t count;
    size_t unlabelled;     /* how many routes there are besides */
    struct counters other; /* whatever no labelled route has reported */

    size_t unnamed;
    struct counters total;
    uint64_t newest_id;
};

/* Gives labels to new routes, and takes them from those that are gone. */
void labels_assign(struct labels *, const struct upstreams *);
/* Gives one route's labels to another that has none. Both must be named by a rule, or neither. */
void labels_transfer(struct labels *, const struct route *from, const struct route *to);
bool labels_include(const struct labels *, const struct route *);
bool route_is_named(const struct route *);
/* Brings the counters up to date, for a scrape. The routes must be assigned. */
void labels_update(struct labels *, const struct upstreams *);
void labels_clear(struct labels *);
