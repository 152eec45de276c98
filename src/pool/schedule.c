/* Actions out: what pool_next() does for each route that has changed. */
#include "pool/match.h"

/* Evicts until the route can dial. False if the limits don't allow that. */
static bool make_room(struct pool *pool, struct pool_route *route)
{
    if (route_dialing(route) >= route->limits.max_connecting)
        return false;
    while (route->size >= route->limits.max_per_route || pool_is_full(pool)) {
        struct pool_conn *unused = route->size >= route->limits.max_per_route
                                       ? route_least_needed(route)
                                       : TAILQ_FIRST(&pool->evictable);
        if (!unused)
            return false;
        conn_retire(pool, unused, CLOSE_EVICTED);
    }
    return true;
}

bool pool_evict_idle(struct pool *pool)
{
    struct pool_conn *conn = TAILQ_FIRST(&pool->evictable);
    if (!conn)
        return false;
    /* Otherwise min_idle would open it again at once. */
    conn->route->warming_paused_until = pool->now + WARMING_PAUSE;
    conn_retire(pool, conn, CLOSE_EVICTED);
    return true;
}

/* For the waiters that must go on waiting: applies max_pending and lease_timeout. */
static void limit_queue(struct pool *pool, struct pool_route *route)
{
    bool by_route = route->size >= route->limits.max_per_route;
    bool by_total = !by_route && route_dialing(route) < route->limits.max_connecting;
    struct lease *newest = TAILQ_LAST(&route->pending, lease_list);
    for (; newest && !newest->delayed; newest = TAILQ_PREV(newest, lease_list, link)) {
        newest->delayed = true;
        route->queued_at_route_max += by_route;
        route->queued_at_total_max += by_total;
    }
    while (route->pending_count > route->limits.max_pending)
        lease_answer(pool, TAILQ_LAST(&route->pending, lease_list), REJECT_QUEUE_FULL);
    timer_set_by(&pool->route_timers, &route->timer, queue_time_out(pool, route));

    if (by_total && route->pending_count > 0)
        fairness_join(&pool->fairness, &route->claim, route->size,
                      TAILQ_FIRST(&route->pending)->since);
    else
        fairness_leave(&route->claim);
}

static bool has_enough_ready(const struct pool_route *route, enum http_kind kind)
{
    static const enum conn_state ready[] = {CONN_IDLE, CONN_SHARED, CONN_SPARE};
    unsigned count = 0;
    for (size_t i = 0; i < COUNT_OF(ready); i++) {
        const struct pool_conn *conn;
        TAILQ_FOREACH (conn, &route->in_state[ready[i]], state_link) {
            if (conn->kinds & kind && ++count >= route->limits.min_idle)
                return true;
        }
    }
    return false;
}

/* Sets the route's `warm_kind` to one of which too few are ready. False if there is none. */
static bool find_kind_to_warm(struct pool_route *route)
{
    for (route->warm_kind = KIND_HTTP1; route->warm_kind <= KIND_HTTP2; route->warm_kind++) {
        if (route->warm_kinds & route->warm_kind && !has_enough_ready(route, route->warm_kind))
            return true;
    }
    return false;
}

/* True to dial for min_idle now. Otherwise sets the route's timer for the next look, if needed. */
static bool keep_warm(struct pool *pool, struct pool_route *route)
{
    const struct pool_limits *limits = &route->limits;
    /* Each of these ends with a change to the route. */
    if (limits->min_idle == 0 || !route->keeps_warm || limits->ttl == 0 ||
        !TAILQ_EMPTY(&route->queue) || route->size >= limits->max_per_route ||
        route_dialing(route) >= (route->failed_dials ? 1 : limits->max_connecting) ||
        !find_kind_to_warm(route))
        return false;
    mono_t due = pool_is_full(pool) ? pool->now + WARMING_PAUSE : route->warming_paused_until;
    if (due > pool->now)
        timer_set_by(&pool->route_timers, &route->timer, due);
    return due <= pool->now;
}

/* Does what can be done for the route. True if that is a dial, which the caller must start. */
static bool serve(struct pool *pool, struct pool_route *route, struct pool_action *action)
{
    while (route->size > route->limits.max_per_route && route_least_needed(route))
        conn_retire(pool, route_least_needed(route), CLOSE_EVICTED);

    struct lease *oldest;
    while ((oldest = TAILQ_FIRST(&route->pending)) && match_waiter(pool, oldest))
        continue;
    if (oldest ? make_room(pool, route) : keep_warm(pool, route)) {
        fairness_leave(&route->claim);
        *action = (struct pool_action){POOL_DIAL, route, NULL, oldest};
        return true;
    }
    if (oldest || route->claim.list)
        limit_queue(pool, route);
    return false;
}

static void raise_peaks(struct pool_gauges *peaks, struct pool_gauges now)
{
    peaks->leased = MAX(peaks->leased, now.leased);
    peaks->available = MAX(peaks->available, now.available);
    peaks->pending = MAX(peaks->pending, now.pending);
}

/* Nothing more can be done for it, so its gauges are now worth recording. */
static void finish_route(struct pool *pool, struct pool_route *route)
{
    if (route->changed_link.tqe_prev)
        TAILQ_REMOVE(&pool->changed, route, changed_link);
    route->changed_link.tqe_prev = NULL;

    const unsigned *count = route->count;
    struct pool_gauges gauges = {
        .leased = route->size - count[CONN_IDLE] - count[CONN_KEPT] - count[CONN_SPARE],
        .available = count[CONN_IDLE] + count[CONN_KEPT],
        .pending = route->pending_count,
    };
    pool->gauges.leased += gauges.leased - route->gauges.leased;
    pool->gauges.available += gauges.available - route->gauges.available;
    pool->gauges.pending += gauges.pending - route->gauges.pending;
    route->gauges = gauges;
    raise_peaks(&route->peaks, gauges);
}

/*
 * A free slot goes to the next route in line, before any other can take it. An idle connection is
 * evicted for that route only after the connection's own route has had its turn.
 */
static struct pool_route *next_route(const struct pool *pool)
{
    struct claim *next = fairness_next(&pool->fairness);
    if (next &&
        (!pool_is_full(pool) || (TAILQ_EMPTY(&pool->changed) && !TAILQ_EMPTY(&pool->evictable))))
        return CONTAINER_OF(next, struct pool_route, claim);
    return TAILQ_FIRST(&pool->changed);
}

static void fire_timers(struct pool *pool)
{
    struct timer *due;
    while ((due = timers_pop_due(&pool->conn_timers, pool->now))) {
        struct pool_conn *conn = CONTAINER_OF(due, struct pool_conn, timer);
        if (pool_conn_is_idle(conn))
            conn_check_age(pool, conn);
    }
    while ((due = timers_pop_due(&pool->route_timers, pool->now)))
        route_touch(pool, CONTAINER_OF(due, struct pool_route, timer));
}

/* Hands over a close, a validation or an answer that has been decided. */
static bool take_decided(struct pool *pool, struct pool_action *action)
{
    struct pool_conn *conn = pool_take_due(pool);
    struct lease *lease = TAILQ_FIRST(&pool->answered);
    if (conn) {
        enum pool_verb verb = conn->state == CONN_CLOSING ? POOL_CLOSE : POOL_VALIDATE;
        *action = (struct pool_action){verb, conn->route, conn, NULL};
    } else if (lease) {
        lease_detach(pool, lease);
        lease->state = lease->conn ? LEASE_HELD : LEASE_NONE;
        *action = (struct pool_action){lease->conn ? POOL_GRANT : POOL_REJECT, lease->route,
                                       lease->conn, lease};
    }
    return conn || lease;
}

bool pool_next(struct pool *pool, mono_t now, struct pool_action *action)
{
    pool->now = now;
    pool->awake = true;
    if (pool_deadline(pool) <= now)
        fire_timers(pool);
    while (pool->size > pool->max_total && pool_evict_idle(pool))
        continue;
    while (!take_decided(pool, action)) {
        struct pool_route *route = next_route(pool);
        if (route && serve(pool, route, action)) {
            route_touch(pool, route);
            return true;
        }
        if (route) {
            finish_route(pool, route);
        } else {
            raise_peaks(&pool->peaks, pool->gauges);
            pool->awake = false;
            return false;
        }
    }
    return true;
}

mono_t pool_deadline(const struct pool *pool)
{
    return MIN(timers_earliest(&pool->conn_timers), timers_earliest(&pool->route_timers));
}
