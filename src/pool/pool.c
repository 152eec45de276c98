/* The pool as a whole: which route to attend to next, and when. */
#include <assert.h>

#include "pool/internal.h"

void pool_init(struct pool *pool, unsigned max_total, unsigned seed, void (*wake)(struct pool *))
{
    *pool = (struct pool){.max_total = max_total, .random = seed, .wake = wake};
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->closing);
    TAILQ_INIT(&pool->answered);
    TAILQ_INIT(&pool->changed);
    TAILQ_INIT(&pool->shut_out);
    TAILQ_INIT(&pool->held_back);
}

void pool_destroy(struct pool *pool)
{
    timers_clear(&pool->conn_timers);
    timers_clear(&pool->route_timers);
}

static void wake(struct pool *pool)
{
    if (!pool->awake)
        pool->wake(pool);
    pool->awake = true;
}

void pool_set_max_total(struct pool *pool, unsigned max_total)
{
    pool->max_total = max_total;
    wake(pool);
}

bool pool_is_full(const struct pool *pool)
{
    return pool->size >= pool->max_total;
}

void pool_route_init(struct pool_route *route, const struct pool_limits *limits)
{
    *route = (struct pool_route){.limits = *limits, .hinted_age = NEVER, .dial_capacity = 1};
    TAILQ_INIT(&route->conns);
    TAILQ_INIT(&route->idle);
    TAILQ_INIT(&route->shared);
    TAILQ_INIT(&route->waiters);
    TAILQ_INIT(&route->fresh_waiters);
}

void route_touch(struct pool *pool, struct pool_route *route)
{
    if (!route->changed_link.tqe_prev)
        TAILQ_INSERT_TAIL(&pool->changed, route, changed_link);
    wake(pool);
}

static void untouch(struct pool *pool, struct pool_route *route)
{
    if (route->changed_link.tqe_prev)
        TAILQ_REMOVE(&pool->changed, route, changed_link);
    route->changed_link.tqe_prev = NULL;
}

void pool_route_destroy(struct pool *pool, struct pool_route *route)
{
    assert(route->size == 0 && route->waiting == 0 && route->fresh_waiting == 0);
    untouch(pool, route);
    route_unblock(route);
    timer_cancel(&pool->route_timers, &route->timer);
}

void pool_route_keep_warm(struct pool *pool, struct pool_route *route, bool keep_warm)
{
    if (route->keep_warm != keep_warm)
        route_touch(pool, route);
    route->keep_warm = keep_warm;
}

void pool_route_set_dial_capacity(struct pool *pool, struct pool_route *route, unsigned capacity)
{
    route->dial_capacity = capacity;
    route_touch(pool, route);
}

void pool_route_set_round_trip(struct pool_route *route, duration_t round_trip)
{
    route->round_trip = round_trip;
}

struct pool_snapshot pool_route_snapshot(const struct pool_route *route, mono_t now)
{
    return (struct pool_snapshot){
        .gauges = pool_route_gauges(route),
        .size = route->size,
        .peak_size = route->peak_size,
        .failed_dials = route->failed_dials,
        .held_back = route->blocked_in != NULL,
        .queued_at_route_max = route->queued_at_route_max,
        .queued_at_total_max = route->queued_at_total_max,
        .learned_idle_timeout = idle_estimate_timeout(&route->estimate, now),
    };
}

const char *pool_route_limit_reached(const struct pool *pool, const struct pool_route *route)
{
    if (route->size >= route->limits.max_per_route)
        return "max_per_route";
    return pool_is_full(pool) ? "limits.max_total" : "max_connecting";
}

void pool_route_set_limits(struct pool *pool, struct pool_route *route,
                           const struct pool_limits *limits)
{
    route->limits = *limits;
    route->warm_backoff = route->warm_after = 0; /* the new settings may be the cure */
    if (!limits->learn_idle_timeout)
        route->estimate = (struct idle_estimate){0};
    for (struct pool_conn *next, *conn = TAILQ_FIRST(&route->conns); conn; conn = next) {
        next = TAILQ_NEXT(conn, route_link);
        if (conn->requests >= limits->max_requests)
            pool_conn_retire(pool, conn, CLOSE_MAX_REQUESTS);
        else
            timer_set_by(&pool->conn_timers, &conn->timer, pool->now);
    }
    route_touch(pool, route);
}

bool pool_evict_idle(struct pool *pool)
{
    struct pool_conn *conn = pool_evictable(pool);
    if (!conn)
        return false;
    /* Or min_idle would take back at once what it has just given up. */
    route_back_off_warming(pool, conn->route);
    conn_evict(pool, conn);
    return true;
}

static void fire_timers(struct pool *pool)
{
    struct timer *due;
    while (timers_earliest(&pool->conn_timers) <= pool->now &&
           (due = timers_pop_due(&pool->conn_timers, pool->now)))
        conn_check_age(pool, CONTAINER_OF(due, struct pool_conn, timer));
    while (timers_earliest(&pool->route_timers) <= pool->now &&
           (due = timers_pop_due(&pool->route_timers, pool->now)))
        route_touch(pool, CONTAINER_OF(due, struct pool_route, timer));
}

/*
 * A free slot goes to the route that has been held back, before any other can take it. An idle
 * connection is evicted for that route only once its own waiters have had their chance.
 */
static struct pool_route *next_route(struct pool *pool)
{
    struct pool_route *blocked =
        TAILQ_FIRST(TAILQ_EMPTY(&pool->shut_out) ? &pool->held_back : &pool->shut_out);
    if (blocked && pool->size < pool->max_total)
        return blocked;
    if (!TAILQ_EMPTY(&pool->changed))
        return TAILQ_FIRST(&pool->changed);
    return blocked && pool_evictable(pool) ? blocked : NULL;
}

static bool take_close(struct pool *pool, struct pool_action *action)
{
    struct pool_conn *conn = TAILQ_FIRST(&pool->closing);
    if (!conn)
        return false;
    TAILQ_REMOVE(&pool->closing, conn, state_link);
    conn->route->in_state[CONN_CLOSING]--;
    *action = (struct pool_action){.verb = POOL_CLOSE, .route = conn->route, .conn = conn};
    return true;
}

static bool take_answer(struct pool *pool, struct pool_action *action)
{
    struct lease *lease = TAILQ_FIRST(&pool->answered);
    if (!lease)
        return false;
    TAILQ_REMOVE(&pool->answered, lease, link);
    lease->state = lease->conn ? LEASE_HELD : LEASE_NONE;
    *action = (struct pool_action){.verb = lease->conn ? POOL_GRANT : POOL_REJECT,
                                   .route = lease->route,
                                   .conn = lease->conn,
                                   .lease = lease};
    return true;
}

bool pool_next(struct pool *pool, mono_t now, struct pool_action *action)
{
    pool->now = now;
    pool->awake = true;
    fire_timers(pool);
    while (pool->size > pool->max_total && pool_evict_idle(pool))
        continue;
    while (!take_close(pool, action) && !take_answer(pool, action)) {
        struct pool_route *route = next_route(pool);
        if (!route) {
            pool->awake = false;
            return false;
        }
        if (route_next_action(pool, route, action)) {
            route_touch(pool, route);
            return true;
        }
        untouch(pool, route);
    }
    return true;
}

mono_t pool_deadline(const struct pool *pool)
{
    return MIN(timers_earliest(&pool->conn_timers), timers_earliest(&pool->route_timers));
}
