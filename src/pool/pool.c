/* Events in: each records what has happened, and leaves the decisions to pool_next(). */
#include "pool/pool.h"

#include <assert.h>
#include <stdlib.h>

#include "pool/ageing.h"
#include "pool/conn.h"

#define DIED_YOUNG SECOND

void pool_init(struct pool *pool, unsigned max_total, unsigned seed, void (*wake)(struct pool *))
{
    *pool = (struct pool){.max_total = max_total, .random = seed, .wake = wake};
    TAILQ_INIT(&pool->evictable);
    TAILQ_INIT(&pool->yielding);
    TAILQ_INIT(&pool->closing);
    TAILQ_INIT(&pool->answered);
    TAILQ_INIT(&pool->changed);
    TAILQ_INIT(&pool->fairness.shut_out);
    TAILQ_INIT(&pool->fairness.others);
}

void pool_destroy(struct pool *pool)
{
    assert(pool->size == 0);
    timers_clear(&pool->conn_timers);
    timers_clear(&pool->route_timers);
}

void pool_set_max_total(struct pool *pool, unsigned max_total)
{
    pool->max_total = max_total;
    pool_wake(pool);
}

/* Routes */

void pool_route_init(struct pool_route *route, const struct pool_limits *limits)
{
    *route = (struct pool_route){
        .limits = *limits, .dial_capacity = 1, .hinted_age = NEVER, .dials.late_after = LATE_AFTER};
    TAILQ_INIT(&route->conns);
    TAILQ_INIT(&route->queue);
    for (size_t state = 0; state < CONN_STATES; state++)
        TAILQ_INIT(&route->in_state[state]);
}

void pool_route_destroy(struct pool *pool, struct pool_route *route)
{
    assert(route->size == 0 && route->waiting == 0 && !pool->awake);
    timer_cancel(&pool->route_timers, &route->timer);
}

static void check_ages_at(struct pool *pool, struct pool_route *route, mono_t when)
{
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &route->conns, route_link)
        timer_set_by(&pool->conn_timers, &conn->timer, when);
}

void pool_route_set_limits(struct pool *pool, struct pool_route *route,
                           const struct pool_limits *limits)
{
    route->limits = *limits;
    route->validates_locally = false;
    route->warming.pause = (struct backoff){0}; /* the new settings may have cured the fault */
    if (!limits->learn_idle_timeout)
        route->estimate = (struct idle_estimate){0};
    for (struct pool_conn *next, *conn = TAILQ_FIRST(&route->conns); conn; conn = next) {
        next = TAILQ_NEXT(conn, route_link);
        if (conn->requests >= limits->max_requests)
            conn_retire(pool, conn, CLOSE_MAX_REQUESTS);
    }
    check_ages_at(pool, route, pool->now);
    route_touch(pool, route);
}

void pool_route_keep_warm(struct pool *pool, struct pool_route *route, bool keep_warm)
{
    if (route->warming.on != keep_warm)
        route_touch(pool, route);
    route->warming.on = keep_warm;
}

void pool_route_set_dial_capacity(struct pool *pool, struct pool_route *route, unsigned capacity)
{
    assert(capacity > 0);
    route->dial_capacity = capacity;
    route_touch(pool, route);
}

void pool_route_forget_upstream(struct pool_route *route)
{
    route->estimate = (struct idle_estimate){0};
    route->hinted_age = NEVER;
}

void pool_route_set_round_trip(struct pool_route *route, duration_t round_trip)
{
    route->round_trip = round_trip;
}

/* Leases */

void pool_request(struct pool *pool, mono_t now, struct lease *lease, struct pool_route *route,
                  struct lease_options options)
{
    assert(lease->state == LEASE_NONE);
    pool->now = now;
    *lease = (struct lease){.route = route,
                            .since = options.again && !options.fresh ? lease->since : now,
                            .fresh = options.fresh,
                            .no_replay = options.no_replay};
    lease_enqueue(pool, lease);
}

/* A request has ended, and left its connection fit for another. */
static void note_success(struct pool *pool, const struct lease *lease)
{
    struct pool_route *route = lease->route;
    route->dials.failures = 0;
    route->warming.pause = (struct backoff){0};
    if (lease->conn_idled > route->estimate.survived_used)
        idle_estimate_note(&route->estimate, pool->now, IDLE_ANSWERED, lease->conn_idled,
                           lease->conn->requests > 1);
    /* Without min_idle, unused connections are rare, and the check at their next lease will do. */
    if (lease->conn->hinted_age < route->hinted_age && route->limits.min_idle > 0)
        check_ages_at(pool, route, pool->now);
    route->hinted_age = lease->conn->hinted_age;
}

void pool_release(struct pool *pool, mono_t now, struct lease *lease)
{
    if (lease->state == LEASE_NONE)
        return;
    pool->now = now;
    if (lease->state == LEASE_HELD && !lease->conn->retiring)
        note_success(pool, lease);
    lease_detach(pool, lease);
    route_touch(pool, lease->route);
    if (lease->conn)
        conn_release(pool, lease->conn);
    lease->conn = NULL;
}

/* Dials */

void pool_conn_add(struct pool *pool, struct pool_conn *conn, const struct pool_action *dial)
{
    assert(dial->verb == POOL_DIAL);
    *conn = (struct pool_conn){.route = dial->route,
                               .state = dial->lease ? CONN_DEDICATED : CONN_DIALING,
                               .born = pool->now,
                               .hinted_age = NEVER,
                               .jitter = (unsigned)rand_r(&pool->random) % (MOST_JITTER + 1),
                               .dialed_for = dial->lease};
    conn_insert(pool, conn);
    if (dial->lease) {
        lease_detach(pool, dial->lease);
        dial->lease->state = LEASE_DIALING;
        dial->lease->conn = conn;
    }
}

void pool_conn_ready(struct pool *pool, mono_t now, struct pool_conn *conn, unsigned capacity)
{
    assert(pool_conn_is_dialing(conn) && capacity > 0);
    dial_health_succeeded(&conn->route->dials, now - conn->born);
    pool->now = conn->born = conn->idle_since = now;
    conn->capacity = capacity;
    /* It goes straight to a waiter, so that it serves one however short its ttl is. */
    struct lease *lease = conn->dialed_for ? conn->dialed_for : queue_first(conn->route, false);
    if (lease)
        conn_grant(pool, conn, lease, false);
    else
        conn_settle(pool, conn);
}

void pool_conn_failed(struct pool *pool, mono_t now, struct pool_conn *conn)
{
    assert(pool_conn_is_dialing(conn));
    struct pool_route *route = conn->route;
    bool for_queue = conn->state == CONN_DIALING;
    duration_t took = now - conn->born;
    pool->now = now;
    dial_health_failed(&route->dials);
    warming_back_off(&route->warming, now);
    if (conn->dialed_for)
        lease_answer(pool, conn->dialed_for, REJECT_DIAL_FAILED);
    conn_retire(pool, conn, CLOSE_ERROR);

    /* It fails those it would have served, or all in an outage, so that they don't wait in turn. */
    const struct pool_limits *limits = &route->limits;
    unsigned at_once = MIN(MIN(limits->max_connecting, limits->max_per_route), pool->max_total);
    bool outage = dial_health_is_outage(&route->dials, took, at_once);
    uint64_t share = MIN(queue_uncovered(route, route->count[CONN_DIALING]), queue_per_conn(route));
    for (uint64_t left = outage ? route->waiting : for_queue ? share : 0; left > 0; left--) {
        struct lease *lease = outage ? TAILQ_FIRST(&route->queue) : queue_first(route, false);
        /* This dial began long before the request came. The upstream may have recovered since. */
        if (now - lease->since < took / 2)
            break;
        lease_answer(pool, lease, REJECT_DIAL_FAILED);
    }
}

/* Connections */

static void requeue_as_fresh(struct pool *pool, struct lease *lease)
{
    lease_detach(pool, lease);
    lease->fresh = true;
    lease_enqueue(pool, lease);
}

void pool_conn_retire(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    bool was_dialing = pool_conn_is_dialing(conn);
    if (conn->dialed_for)
        requeue_as_fresh(pool, conn->dialed_for);
    conn_retire(pool, conn, reason);
    /* The next dial gets a new connect_timeout, so only lease_timeout can end a series of these. */
    if (was_dialing)
        queue_time_out(pool, conn->route);
}

void pool_conn_dropped(struct pool *pool, mono_t now, struct pool_conn *conn, duration_t age,
                       enum close_reason reason)
{
    assert(!pool_conn_is_dialing(conn));
    struct pool_route *route = conn->route;
    duration_t learned = route->estimate.timeout;
    pool->now = now;
    if (conn->requests == 0 && now - conn->born < DIED_YOUNG)
        warming_back_off(&route->warming, now);
    if (route->limits.learn_idle_timeout && reason != CLOSE_ERROR)
        idle_estimate_note(&route->estimate, now, conn->leases ? IDLE_LOST : IDLE_CLOSED, age,
                           conn->requests > 0);
    conn_retire(pool, conn, reason);
    /* Not at once: the next few closes may show that this one was a restart. */
    if (route->estimate.timeout != learned)
        check_ages_at(pool, route, now + 50 * MILLISECOND);
}

void pool_conn_set_capacity(struct pool *pool, struct pool_conn *conn, unsigned capacity)
{
    assert(!pool_conn_is_dialing(conn) && capacity > 0);
    conn->capacity = capacity;
    if (conn->state == CONN_SHARED || conn->state == CONN_BUSY)
        conn_settle(pool, conn);
}

void pool_conn_hint(struct pool_conn *conn, duration_t timeout)
{
    conn->hinted_age = idle_safe_age(timeout, 0);
}

/* Validation */

void pool_conn_validating(struct pool *pool, struct pool_conn *conn)
{
    assert(!pool_conn_is_dialing(conn));
    if (!conn->retiring && conn->state != CONN_PROBE)
        conn_set_state(pool, conn, CONN_VALIDATING);
}

void pool_conn_validated(struct pool *pool, mono_t now, struct pool_conn *conn, bool by_round_trip)
{
    if (conn->state != CONN_VALIDATING)
        return;
    pool->now = now;
    conn->route->validates_locally = !by_round_trip;
    if (by_round_trip && conn->leases == 0) {
        conn_note_idle(pool, conn, IDLE_ANSWERED);
        conn->idle_since = now;
    }
    /* It goes straight to a waiter, or validate_after_inactivity: 0 would check it for ever. */
    struct lease *lease = conn->leases == 0 ? conn_next_waiter(pool, conn) : NULL;
    if (lease)
        conn_grant(pool, conn, lease, true);
    else
        conn_settle(pool, conn);
}

void pool_conn_replace(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    assert(!pool_conn_is_dialing(conn));
    conn_retire(pool, conn, reason);
    /* Waiters who would have shared it will share its replacement instead. */
    struct lease *lease = queue_first(conn->route, false);
    if (lease && conn->capacity == 1)
        requeue_as_fresh(pool, lease);
}

void pool_conn_unresponsive(struct pool *pool, struct pool_conn *conn)
{
    pool_conn_replace(pool, conn, CLOSE_VALIDATION_FAILED);
    for (struct pool_conn *idle; (idle = route_first(conn->route, CONN_IDLE)) &&
                                 (conn->capacity > 1 || idle->idle_since <= conn->idle_since);)
        conn_retire(pool, idle, CLOSE_VALIDATION_FAILED);
}
