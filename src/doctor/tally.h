/* The counters that history and findings use, in a form that can be added and subtracted. */
#pragma once

#include "proxy/apps.h"
#include "upstream/upstreams.h"

/* Only uint64_t. Times are in microseconds. */
struct tally {
    uint64_t time;      /* that it covers; only in a difference */
    uint64_t hung_time; /* the part of that in which the upstream hung */

    uint64_t requests, reused, opened;
    uint64_t stale, retries;
    uint64_t tunnels; /* CONNECTs, not upgrades */
    uint64_t tunnelled[TUNNEL_REASONS];
    uint64_t tunnel_connect_time;
    uint64_t answers; /* final responses, and 101s */
    uint64_t responses[STATUS_CLASSES];
    uint64_t rate_limited;
    uint64_t errors;
    uint64_t failures;            /* the errors that the upstream, or the way to it, caused */
    uint64_t failed[ERROR_TYPES]; /* those, by type */
    uint64_t timeouts;            /* the failures in which it did not answer in time */
    uint64_t rejected;            /* by a full queue or lease_timeout */
    uint64_t failed_dials, ejections;
    uint64_t abandoned, rejected_certificates;
    uint64_t hosts_replaced, irregular, kept;
    uint64_t queued_at_route_max, queued_at_total_max;
    uint64_t leases, lease_time;
    uint64_t waits, wait_time;
    uint64_t attempts, attempt_time; /* from holding a connection to a response, or to none */
    uint64_t closed[CLOSE_REASONS];
};

bool blames_upstream(enum error_type);

struct tally tally_of_counters(const struct counters *);
struct tally tally_of_route(const struct route *);

void tally_add(struct tally *sum, const struct tally *);
struct tally tally_since(struct tally later, const struct tally *earlier);

static inline uint64_t tally_5xx(const struct tally *tally)
{
    return tally->responses[STATUS_CLASSES - 1];
}

static inline duration_t tally_tunnel_savings(const struct tally *tally)
{
    return tunnel_would_save((duration_t)tally->tunnel_connect_time);
}

/* The subtraction stops at 0. */
static inline uint64_t minus(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline duration_t mean_time(uint64_t time, uint64_t count)
{
    return (duration_t)(time / MAX(count, 1));
}
