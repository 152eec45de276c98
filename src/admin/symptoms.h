/* When a route has a finding. The words for each are in advice.c. */
#pragma once

#include "admin/history.h"

/* Most urgent first. */
enum finding_code {
    FINDING_UPSTREAM_FAILING,
    FINDING_TOTAL_SATURATED,
    FINDING_ROUTE_SATURATED,
    FINDING_LONG_LEASES,
    FINDING_STALE_CONNECTIONS,
    FINDING_NO_REUSE,
    FINDING_HANDSHAKE_CHURN,
    FINDING_UNPOOLED_TUNNELS,
    FINDING_NO_TRAFFIC, /* of the daemon, never of a route */
    FINDING_CODES,
};

struct long_leases {
    duration_t threshold;
    unsigned count;
    duration_t longest;
    union address holder; /* of the longest */
};

struct symptoms {
    const struct route *route;
    struct recent recent;
    struct pool_gauges gauges;
    enum close_reason usual_close; /* the commonest in `recent.latest` */
    struct long_leases long_leases;
    bool found[FINDING_CODES];
};

struct symptoms symptoms_of(const struct route *, const struct history *, mono_t now);
