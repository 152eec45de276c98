/* Policy: when a connection is too old, or has idled for too long. */
#pragma once

#include "pool/pool.h"

#define MOST_JITTER 100  /* thousandths of the ttl */
#define PROBE_PATIENCE 4 /* times the learned timeout */

struct expiry {
    mono_t at; /* or NEVER */
    enum close_reason reason;
};

static inline struct expiry earlier(struct expiry expiry, mono_t at, enum close_reason reason)
{
    return at < expiry.at ? (struct expiry){at, reason} : expiry;
}

static inline duration_t hinted_age(const struct pool_conn *conn)
{
    return conn->requests > 0 ? conn->hinted_age : conn->route->hinted_age;
}

/* The end of an established connection, if nothing more happens to it. */
static inline struct expiry ageing_expiry(const struct pool_conn *conn, mono_t now)
{
    const struct pool_route *route = conn->route;
    duration_t ttl = route->limits.ttl;
    struct expiry end = {ttl == NEVER ? NEVER : conn->born + ttl - ttl / 1000 * conn->jitter,
                         CLOSE_TTL};
    if (conn->leases > 0)
        return end;
    duration_t learned = idle_estimate_timeout(&route->estimate, now);
    if (conn->state == CONN_PROBE)
        learned = learned == NEVER ? 0 : learned * PROBE_PATIENCE;
    else if (learned != NEVER)
        learned = idle_safe_age(learned, route->round_trip);
    end = earlier(end, conn->idle_since + route->limits.idle_timeout, CLOSE_IDLE);
    end = earlier(end, conn->idle_since + hinted_age(conn), CLOSE_KEEP_ALIVE_HINT);
    return earlier(end, conn->idle_since + learned, CLOSE_LEARNED_IDLE);
}

/* Whether a request that can't be replayed may take it, as it can't be about to close as idle. */
static inline bool ageing_is_safe(const struct pool_conn *conn, mono_t now)
{
    const struct pool_route *route = conn->route;
    duration_t age = conn->leases > 0 ? 0 : now - conn->idle_since;
    return age < ALWAYS_SAFE_AGE || !route->limits.learn_idle_timeout ||
           age < idle_estimate_known_age(&route->estimate, now, conn->requests > 0,
                                         hinted_age(conn), route->round_trip);
}

/* When an expired connection may next serve. It pauses once a minute, so short streams can end. */
static inline mono_t ageing_pause_end(const struct pool_conn *conn, mono_t now)
{
    duration_t pause = MIN(SECOND, conn->route->limits.lease_timeout / 2);
    return now - (now - ageing_expiry(conn, now).at) % MINUTE + pause;
}
