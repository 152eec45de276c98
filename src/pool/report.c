/* The pool as its operator sees it. */
#include "pool/pool.h"

struct pool_gauges pool_route_take_peaks(struct pool_route *route)
{
    struct pool_gauges peaks = route->peaks;
    route->peaks = route->gauges;
    return peaks;
}

struct pool_gauges pool_take_peaks(struct pool *pool)
{
    struct pool_gauges peaks = pool->peaks;
    pool->peaks = pool->gauges;
    return peaks;
}

struct pool_snapshot pool_route_snapshot(const struct pool_route *route)
{
    return (struct pool_snapshot){
        .gauges = route->gauges,
        .size = route->size,
        .failed_dials = route->failed_dials,
        .held_back = route->claim.list != NULL,
        .queued_at_route_max = route->queued_at_route_max,
        .queued_at_total_max = route->queued_at_total_max,
        .learned_idle_timeout = route->safe_age.last_close ? route->safe_age.last_close : NEVER,
    };
}

const char *pool_route_limit_reached(const struct pool *pool, const struct pool_route *route)
{
    if (route->size >= route->limits.max_per_route)
        return "max_per_route";
    return pool_is_full(pool) ? "limits.max_total" : "max_connecting";
}

const char *pool_conn_state_name(enum conn_state state)
{
    static const char *const names[CONN_STATES] = {
        [CONN_DIALING] = "connecting", [CONN_SPARE] = "connecting",      [CONN_IDLE] = "idle",
        [CONN_KEPT] = "idle",          [CONN_VALIDATING] = "validating", [CONN_SHARED] = "leased",
        [CONN_BUSY] = "leased",        [CONN_CLOSING] = "closing",
    };
    return names[state];
}

const char *close_reason_name(enum close_reason reason)
{
    static const char *const names[CLOSE_REASONS] = {
        [CLOSE_NONE] = "none",
        [CLOSE_TTL] = "ttl",
        [CLOSE_IDLE] = "idle",
        [CLOSE_KEEP_ALIVE_HINT] = "keep_alive_hint",
        [CLOSE_LEARNED_IDLE] = "learned_idle",
        [CLOSE_MAX_REQUESTS] = "max_requests",
        [CLOSE_EVICTED] = "evicted",
        [CLOSE_VALIDATION_FAILED] = "validation_failed",
        [CLOSE_UPSTREAM_CLOSED] = "upstream_closed",
        [CLOSE_CONNECTION_CLOSE] = "connection_close",
        [CLOSE_CLIENT_ABORTED] = "client_aborted",
        [CLOSE_DNS_CHANGED] = "dns_changed",
        [CLOSE_DRAINED] = "drained",
        [CLOSE_UPGRADED] = "upgraded",
        [CLOSE_GOAWAY] = "goaway",
        [CLOSE_TIMEOUT] = "timeout",
        [CLOSE_ERROR] = "error",
        [CLOSE_EJECTED] = "ejected",
    };
    return names[reason];
}
