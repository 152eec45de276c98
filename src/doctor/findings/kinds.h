/*
 * The kinds of finding. To add one, give it a code here, define its `struct finding_kind` in the
 * file of its subject, and list that in kinds.c. Those that belong to no route are in daemon.h.
 */
#pragma once

#include "doctor/findings/life.h"
#include "doctor/findings/record.h"

/* Most urgent first. They are also judged in this order. */
enum finding_code {
    FINDING_UPSTREAM_FAILING,
    FINDING_UPSTREAM_5XX,
    FINDING_STRAY_RESPONSE,
    FINDING_WRITES_DROPPED,
    FINDING_CERTIFICATE_REJECTED,
    FINDING_TOTAL_SATURATED,
    FINDING_ROUTE_SATURATED,
    FINDING_RATE_LIMITED,
    FINDING_BACKEND_EJECTED,
    FINDING_HOST_REPLACED,
    FINDING_LONG_LEASES,
    FINDING_STALE_CONNECTIONS,
    FINDING_NO_REUSE,
    FINDING_HANDSHAKE_CHURN,
    FINDING_NOT_INTERCEPTED,
    FINDING_UNPOOLED_TUNNELS,
    FINDING_CODES,
};

/* The routes that hold the most connections. Either may be NULL. */
struct largest_routes {
    const struct symptoms *of_all, *of_stalled;
    uint64_t held_by_stalled; /* by all such routes together */
};

/* What a kind may know. */
struct facts {
    const struct route *route;
    const struct symptoms *symptoms;
    const struct tally *news;    /* since the last look */
    const struct record *record; /* of this finding; only in describe_now() and advise() */
    const struct largest_routes *largest;
    bool found[FINDING_CODES];
};

struct finding_kind {
    const char *code;
    const char *title;
    bool critical; /* calls fail, or may */
    struct threshold threshold;
    struct signs (*observe)(const struct facts *);
    /* The value of the limit that it is about; may be NULL. A new value is a new finding. */
    unsigned (*limit)(const struct facts *);
    /* Adds to the record, at each look that shows the fault; may be NULL. */
    void (*note)(struct record *, const struct facts *);
    /* The evidence, which the event keeps. */
    void (*describe)(struct buf *, const struct record *);
    /* What /doctor adds to that about this moment; may be NULL. */
    void (*describe_now)(struct buf *, const struct facts *);
    /* A paragraph, a blank line and the YAML to change. */
    void (*advise)(struct buf *, const struct facts *);
};

extern const struct finding_kind *const finding_kinds[FINDING_CODES];

/* For a fault that is a state: it is either present or absent, and never unknown. */
static inline struct signs signs_of_state(bool present)
{
    return (struct signs){present, 1};
}

/* backends.c */
extern const struct finding_kind backend_ejected;
/* failures.c */
extern const struct finding_kind upstream_failing, upstream_5xx, rate_limited, stray_response,
    writes_dropped;
/* saturation.c */
extern const struct finding_kind total_saturated, route_saturated, long_leases;
/* requests.c */
extern const struct finding_kind host_replaced;
/* reuse.c */
extern const struct finding_kind stale_connections, no_reuse, handshake_churn;
/* tunnels.c */
extern const struct finding_kind unpooled_tunnels, certificate_rejected, not_intercepted;
