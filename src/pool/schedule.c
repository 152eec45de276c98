/* Actions out: what pool_next() does for each route that has changed. */
#include "pool/ageing.h"
#include "pool/conn.h"

#define WARMING_RETRY SECOND

/* Slots */

static bool can_dial(const struct pool *pool, const struct pool_route *route)
{
    return route->size < route->limits.max_per_route && pool->size < pool->max_total &&
           route_dialing(route) < route->limits.max_connecting;
}

bool pool_has_slot_for(const struct pool *pool, const struct pool_route *route)
{
    return route->count[CONN_IDLE] > 0 || can_dial(pool, route);
}

/* The route's connection that would be missed least, or NULL. */
static struct pool_conn *least_needed(const struct pool_route *route)
{
    if (route->count[CONN_SPARE] > 0)
        return route_first(route, CONN_SPARE);
    return route_first(route, route->count[CONN_PROBE] > 0 ? CONN_PROBE : CONN_IDLE);
}

/* Evicts unused connections until the route can dial. False if there are too few. */
static bool make_room(struct pool *pool, struct pool_route *route)
{
    while (!can_dial(pool, route)) {
        struct pool_conn *unused = TAILQ_FIRST(&pool->evictable);
        if (route_dialing(route) >= route->limits.max_connecting)
            unused = route_first(route, CONN_SPARE);
        else if (route->size >= route->limits.max_per_route)
            unused = least_needed(route);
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
    warming_back_off(&conn->route->warming, pool->now);
    conn_retire(pool, conn, CLOSE_EVICTED);
    return true;
}

/* Waiters */

/* The connection to offer next, or NULL. */
static struct pool_conn *next_ready(const struct pool_route *route)
{
    if (route->count[CONN_SHARED] > 0)
        return route_first(route, CONN_SHARED);
    return route->limits.reuse_order == REUSE_FIFO ? route_first(route, CONN_IDLE)
                                                   : route_last(route, CONN_IDLE);
}

/* Each idle connection shows that its age can be survived. Returns the youngest. */
static struct pool_conn *learn_from_idle(struct pool *pool, struct pool_route *route)
{
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &route->in_state[CONN_IDLE], state_link)
        conn_note_idle(pool, conn, IDLE_OPEN);
    return route_last(route, CONN_IDLE);
}

/* `taker` is the waiter that may take the idle connection at its present age, or NULL. */
static bool needs_validation(const struct pool_conn *conn, const struct lease *taker, mono_t now)
{
    bool due = now - conn->idle_since >= conn->route->limits.validate_after_inactivity;
    /* With no taker, only a round trip helps. A shared connection's validation is always one. */
    return taker ? due : conn->capacity > 1 || (due && !conn->route->validates_locally);
}

/* Grants ready connections. Stops at one that must be validated first, and returns it. */
static struct pool_conn *grant_ready(struct pool *pool, struct pool_route *route)
{
    struct lease *lease;
    struct pool_conn *conn;
    while ((lease = queue_first(route, false)) && (conn = next_ready(route))) {
        if (lease->no_replay && !ageing_is_safe(conn, pool->now))
            conn = learn_from_idle(pool, route);
        if (!conn_check_age(pool, conn))
            continue;
        lease = lease->no_replay ? conn_next_waiter(pool, conn) : lease;
        if (conn->state == CONN_IDLE && needs_validation(conn, lease, pool->now))
            return queue_uncovered(route, 0) > 0 ? conn : NULL;
        if (lease)
            conn_grant(pool, conn, lease, true);
        else if (pool->now < route->estimate.silent_drops.until)
            conn_retire(pool, conn, CLOSE_LEARNED_IDLE); /* staying open would teach nothing */
        else
            break; /* the waiters get a dial, and this one stays open to prove a longer age */
    }
    return NULL;
}

/* Long streams may hold expired connections for hours, so those serve waiters who have no slot. */
static void grant_expired(struct pool *pool, struct pool_route *route)
{
    for (struct pool_conn *next, *conn = route_first(route, CONN_EXPIRED); conn; conn = next) {
        next = TAILQ_NEXT(conn, state_link);
        mono_t from = ageing_pause_end(conn, pool->now);
        if (pool->now < from)
            timer_set_by(&pool->route_timers, &route->timer, from);
        while (conn->state == CONN_EXPIRED && conn->leases < conn->capacity &&
               queue_pending(route) - route->fresh_waiting >
                   (pool->now < from ? route->limits.max_pending : 0))
            conn_grant(pool, conn, queue_first(route, false), true);
    }
}

/* Moves dials between spare and dialling, to match the waiters. True if they need a new one. */
static bool assign_dials(struct pool *pool, struct pool_route *route)
{
    while (route->count[CONN_DIALING] > 0 &&
           queue_uncovered(route, route->count[CONN_DIALING] - 1) == 0)
        conn_set_state(pool, route_first(route, CONN_DIALING), CONN_SPARE);

    while (queue_pending(route) > route->fresh_waiting) {
        struct pool_conn *spare = route_last(route, CONN_SPARE);
        if (!spare)
            return true;
        duration_t age = pool->now - spare->born;
        if (dial_health_trusts(&route->dials, age, can_dial(pool, route))) {
            conn_set_state(pool, spare, CONN_DIALING);
            continue;
        }
        /* A late dial may yet be the first to finish, so it goes on unless its slot is needed. */
        if (!can_dial(pool, route)) {
            dial_health_gave_up(&route->dials, age);
            conn_retire(pool, spare, CLOSE_EVICTED);
        }
        return true;
    }
    return false;
}

/* For the waiters that must go on waiting: applies max_pending and lease_timeout. */
static void limit_queue(struct pool *pool, struct pool_route *route)
{
    bool by_route = route->size >= route->limits.max_per_route;
    bool by_total = !by_route && route_dialing(route) < route->limits.max_connecting;
    unsigned newly_pending = MIN(route->arrivals, queue_pending(route));
    route->queued_at_route_max += by_route ? newly_pending : 0;
    route->queued_at_total_max += by_total ? newly_pending : 0;

    while (queue_pending(route) > route->limits.max_pending) {
        struct lease *lease = TAILQ_LAST(&route->queue, lease_list);
        while (!lease->fresh && queue_pending(route) == route->fresh_waiting)
            lease = TAILQ_PREV(lease, lease_list, link); /* its connection is on the way */
        lease_answer(pool, lease, REJECT_QUEUE_FULL);
    }
    timer_set_by(&pool->route_timers, &route->timer, queue_time_out(pool, route));

    if (by_total && queue_pending(route) > 0)
        fairness_join(&pool->fairness, &route->claim, route->size,
                      TAILQ_FIRST(&route->queue)->since);
    else
        fairness_leave(&route->claim);
}

/* min_idle */

/* Until when the route has min_idle connections that are ready and not about to expire. */
static mono_t warm_until(const struct pool_route *route, mono_t now)
{
    static const enum conn_state ready[] = {CONN_SHARED, CONN_IDLE};
    unsigned warm = route->count[CONN_SPARE];
    mono_t until = NEVER;
    for (size_t i = 0; i < COUNT_OF(ready); i++) {
        const struct pool_conn *conn = route_last(route, ready[i]);
        for (; conn && warm < route->limits.min_idle;
             conn = TAILQ_PREV(conn, conn_list, state_link)) {
            struct expiry end = ageing_expiry(conn, now);
            mono_t at =
                warming_replace_at(end.reason == CLOSE_TTL ? conn->born : conn->idle_since, end.at);
            warm += now < at;
            until = now < at ? MIN(until, at) : until;
        }
    }
    return warm >= route->limits.min_idle ? until : now;
}

/* True to dial for min_idle now. Otherwise sets the route's timer for the next look. */
static bool keep_warm(struct pool *pool, struct pool_route *route)
{
    const struct pool_limits *limits = &route->limits;
    mono_t next = warm_until(route, pool->now);
    if (next > pool->now || !route->warming.short_since)
        route->warming.short_since = next > pool->now ? 0 : pool->now;
    if (next <= pool->now) {
        /* Each of these ends with a change to the route, so it needs no timer. */
        if (route->waiting > 0 || route->size >= limits->max_per_route ||
            route_dialing(route) >= (route->dials.failures ? 1 : limits->max_connecting))
            return false;
        bool leased = route->count[CONN_BUSY] + route->count[CONN_SHARED] > 0;
        next =
            pool_is_full(pool) ? pool->now + WARMING_RETRY : warming_due(&route->warming, leased);
    }
    if (next > pool->now)
        timer_set_by(&pool->route_timers, &route->timer, next);
    return next <= pool->now;
}

/* Routes */

static bool dial(struct pool_route *route, struct pool_action *action)
{
    fairness_leave(&route->claim);
    *action = (struct pool_action){POOL_DIAL, route, NULL, queue_first(route, true)};
    return true;
}

/* Does what can be done for the route. True if that needs an action from the caller. */
static bool serve(struct pool *pool, struct pool_route *route, struct pool_action *action)
{
    while (route->size > route->limits.max_per_route && least_needed(route))
        conn_retire(pool, least_needed(route), CLOSE_EVICTED);

    /* Before the grants, or other waiters would always take the connection that it could evict. */
    if (route->fresh_waiting > 0 && make_room(pool, route))
        return dial(route, action);

    struct pool_conn *unchecked = route->waiting > 0 ? grant_ready(pool, route) : NULL;
    if (unchecked) {
        conn_set_state(pool, unchecked, CONN_VALIDATING);
        *action = (struct pool_action){POOL_VALIDATE, route, unchecked, NULL};
        return true;
    }
    if ((assign_dials(pool, route) || route->fresh_waiting > 0) && make_room(pool, route))
        return dial(route, action);

    if (route->waiting > 0 || route->claim.list) {
        grant_expired(pool, route);
        limit_queue(pool, route);
    }
    route->arrivals = 0;
    return route->limits.min_idle > 0 && route->limits.ttl > 0 && route->warming.on &&
           keep_warm(pool, route) && dial(route, action);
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
        .leased = route->size - count[CONN_IDLE] - count[CONN_SPARE] - count[CONN_PROBE],
        .available = count[CONN_IDLE],
        .pending = queue_pending(route),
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

/* Puts back in use a yielding connection whose slot nobody wants now. False if there is none. */
static bool end_a_yield(struct pool *pool)
{
    struct pool_conn *conn = TAILQ_FIRST(&pool->yielding);
    while (conn && route_slot_is_wanted(pool, conn->route))
        conn = TAILQ_NEXT(conn, pool_link);
    if (conn)
        conn_settle(pool, conn);
    return conn != NULL;
}

static void fire_timers(struct pool *pool)
{
    struct timer *due;
    while ((due = timers_pop_due(&pool->conn_timers, pool->now))) {
        struct pool_conn *conn = CONTAINER_OF(due, struct pool_conn, timer);
        if (!pool_conn_is_dialing(conn) && conn->state != CONN_VALIDATING)
            conn_check_age(pool, conn);
    }
    while ((due = timers_pop_due(&pool->route_timers, pool->now)))
        route_touch(pool, CONTAINER_OF(due, struct pool_route, timer));
}

/* Hands over a close or an answer that has been decided. */
static bool take_decided(struct pool *pool, struct pool_action *action)
{
    struct pool_conn *conn = TAILQ_FIRST(&pool->closing);
    struct lease *lease = TAILQ_FIRST(&pool->answered);
    if (conn) {
        TAILQ_REMOVE(&pool->closing, conn, pool_link);
        *action = (struct pool_action){POOL_CLOSE, conn->route, conn, NULL};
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
        } else if (!end_a_yield(pool)) {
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
