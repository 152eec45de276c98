/* What each route has done lately, from samples of its counters. Requests pay nothing for it. */
#pragma once

#include "admin/overview.h"

struct history;

/* Only uint32_t. They wrap, which a difference doesn't mind. */
struct tally {
    uint32_t requests, reused, opened;
    uint32_t growth; /* of the most connections that it has ever had at once */
    uint32_t stale, retries;
    uint32_t tunnels;  /* opaque ones */
    uint32_t failures; /* requests that the upstream, or the way to it, failed */
    uint32_t failed_dials;
    uint32_t rejected; /* by a full queue or lease_timeout */
    uint32_t queued_at_route_max, queued_at_total_max;
    uint32_t leases, lease_ms;
    uint32_t wait_ms;
    uint32_t closed[CLOSE_REASONS];
};

struct recent {
    struct tally minute; /* the last minute */
    double peak_rate;    /* requests a second, in its busiest few seconds */
    /*
     * The shortest stretch up to now that holds enough calls to judge a ratio by: seconds on a busy
     * route, so that a cure shows soon, and minutes on a quiet one. Empty after a quiet minute.
     */
    struct tally latest;
};

struct history *history_new(struct upstreams *);
void history_free(struct history *);

/* Forgets everything so far, as evidence about settings that are gone. */
void history_restart(struct history *);

struct recent history_recent(const struct history *, const struct route *, mono_t now);
