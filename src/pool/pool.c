/* Events in. Each records what has happened, and pool_next() hands over what follows from it. */
#include "pool/pool.h"

#include <assert.h>
#include <stdlib.h>

#include "pool/match.h"

/* Until a dial has shown the upstream's stream limit, one connection may well serve everyone. */
#define UNKNOWN_CAPACITY (1U << 20)
#define OUTAGE_FAILURES 2

void pool_init(struct pool *pool, unsigned max_total, unsigned seed, void (*wake)(struct pool *))
{
    *pool = (struct pool){.max_total = max_total, .random = seed, .wake = wake};
    TAILQ_INIT(&pool->evictable);
    TAILQ_INIT(&pool->due);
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
    *route = (struct pool_route){.limits = *limits, .warm_kinds = KIND_HTTP1};
    pool_route_forget_upstream(route);
    TAILQ_INIT(&route->conns);
    TAILQ_INIT(&route->queue);
    TAILQ_INIT(&route->pending);
    for (size_t state = 0; state < CONN_STATES; state++)
        TAILQ_INIT(&route->in_state[state]);
}

void pool_route_destroy(struct pool *pool, struct pool_route *route)
{
    assert(route->size == 0 && TAILQ_EMPTY(&route->queue) && !pool->awake);
    timer_cancel(&pool->route_timers, &route->timer);
}

static void check_ages_again(struct pool *pool, struct pool_route *route)
{
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &route->conns, route_link)
        timer_set_by(&pool->conn_timers, &conn->timer, pool->now);
    route_touch(pool, route);
}

void pool_route_set_limits(struct pool *pool, struct pool_route *route,
                           const struct pool_limits *limits)
{
    route->limits = *limits;
    route->warming_paused_until = 0; /* the new settings may have cured the fault */
    if (!limits->learn_idle_timeout)
        route->safe_age = (struct safe_age){0};
    for (struct pool_conn *next, *conn = TAILQ_FIRST(&route->conns); conn; conn = next) {
        next = TAILQ_NEXT(conn, route_link);
        if (conn->requests >= limits->max_requests)
            conn_retire(pool, conn, CLOSE_MAX_REQUESTS);
    }
    check_ages_again(pool, route);
}

void pool_route_keep_warm(struct pool *pool, struct pool_route *route, bool keep_warm,
                          unsigned kinds)
{
    if (route->keeps_warm != keep_warm || route->warm_kinds != kinds)
        route_touch(pool, route);
    route->keeps_warm = keep_warm;
    route->warm_kinds = kinds;
}

void pool_route_set_dial_capacity(struct pool_route *route, unsigned capacity)
{
    assert(capacity > 0);
    route->dial_capacity = capacity;
}

void pool_route_forget_upstream(struct pool_route *route)
{
    route->safe_age = (struct safe_age){0};
    route->hinted_age = NEVER;
    route->dial_capacity = UNKNOWN_CAPACITY;
}

void pool_route_set_round_trip(struct pool_route *route, duration_t round_trip)
{
    route->round_trip = round_trip;
}

/* Whatever has forgotten one connection has probably forgotten them all. */
static void close_idle(struct pool *pool, struct pool_route *route, enum close_reason reason)
{
    for (struct pool_conn *idle; (idle = route_least_needed(route));)
        conn_retire(pool, idle, reason);
}

/* Leases */

void pool_request(struct pool *pool, mono_t now, struct lease *lease, struct pool_route *route,
                  struct needs needs, mono_t since, struct pool_conn *kept)
{
    assert(lease->state == LEASE_NONE && needs.kind && (!kept || kept->is_kept));
    pool->now = now;
    *lease = (struct lease){.route = route, .needs = needs, .since = since};
    lease_enqueue(pool, lease);
    if (!kept || kept->route != route || !match_try(pool, kept, lease))
        match_waiter(pool, lease);
}

void pool_keep_to_dial(struct lease *lease)
{
    lease->needs.fresh = true;
}

static void note_answer(struct pool *pool, const struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    route->failed_dials = 0;
    /* Without min_idle, unused connections are rare, and the check at their next lease will do. */
    if (conn->hinted_age < route->hinted_age && route->limits.min_idle > 0)
        check_ages_again(pool, route);
    route->hinted_age = conn->hinted_age;
}

static void note_fate(struct pool *pool, const struct lease *lease, enum idle_fate fate)
{
    struct pool_route *route = lease->route;
    if (route->limits.learn_idle_timeout)
        safe_age_note(&route->safe_age, pool->now, fate, lease->conn_idled,
                      lease->conn->requests > 1);
}

static void note_loss(struct pool *pool, const struct pool_conn *conn, duration_t age)
{
    if (conn->route->limits.learn_idle_timeout)
        safe_age_note_loss(&conn->route->safe_age, pool->now, age, conn->born);
}

void pool_lease_lost(struct pool *pool, mono_t now, const struct lease *lease)
{
    assert(lease->conn);
    pool->now = now;
    close_idle(pool, lease->route, CLOSE_LEARNED_IDLE);
    note_fate(pool, lease, IDLE_LOST);
    note_loss(pool, lease->conn, lease->conn_idled);
}

static void learn(struct pool *pool, const struct lease *lease, enum outcome outcome)
{
    struct pool_conn *conn = lease->conn;
    if (outcome == OUTCOME_UNUSED)
        conn->requests--;
    else
        conn->idle_since = pool->now;

    if (outcome == OUTCOME_ANSWERED) {
        note_answer(pool, conn);
        note_fate(pool, lease, IDLE_ANSWERED);
    } else if (outcome == OUTCOME_CROSSED) {
        note_fate(pool, lease, IDLE_CLOSED);
    } else if (outcome == OUTCOME_LOST) {
        pool_lease_lost(pool, pool->now, lease);
    }
}

/* Whether the next route in line has the better claim to the slot of a connection that is free. */
static bool loses_slot_to_line(struct pool *pool, const struct pool_route *route)
{
    struct claim *next = pool_is_full(pool) ? fairness_next(&pool->fairness) : NULL;
    const struct lease *oldest = TAILQ_FIRST(&route->queue);
    if (!next)
        return false;
    if (next != &route->claim &&
        fairness_wins(next, route->size, oldest ? oldest->since : pool->now, pool->now))
        return true;
    fairness_leave(next); /* so that the next free connection is offered to another route */
    fairness_join(&pool->fairness, next, next->size, next->since);
    return false;
}

/* Whether a connection that has come free is past a lowered limit, or in an older waiter's way. */
static bool is_in_the_way(const struct pool *pool, const struct pool_conn *conn)
{
    const struct pool_route *route = conn->route;
    const struct lease *oldest = TAILQ_FIRST(&route->pending);
    return route->size > route->limits.max_per_route || pool->size > pool->max_total ||
           (oldest && (oldest->needs.fresh || !conn_suits(conn, &oldest->needs)) &&
            !route_has_slot(pool, route));
}

void pool_release(struct pool *pool, mono_t now, struct lease *lease, struct lease_end end)
{
    if (lease->state == LEASE_NONE)
        return;
    assert(lease->state == LEASE_HELD || (end.outcome == OUTCOME_UNUSED && !end.close));
    pool->now = now;
    route_touch(pool, lease->route);
    lease_detach(pool, lease);
    struct pool_conn *conn = lease->conn;
    if (!conn)
        return;
    learn(pool, lease, end.outcome);
    lease->conn = NULL;
    conn->is_kept = conn->is_kept || end.keeps;
    if (end.close)
        conn_retire(pool, conn, end.close);
    conn->alone -= lease->needs.alone;
    conn->leases--;
    if (conn->state == CONN_VALIDATING)
        return;
    if (conn->leases == 0 && conn_has_room(conn) &&
        (is_in_the_way(pool, conn) || loses_slot_to_line(pool, conn->route)))
        conn->retiring = CLOSE_EVICTED;
    conn_settle(pool, conn);
    match_conn(pool, conn);
}

/* Dials */

void pool_conn_add(struct pool *pool, struct pool_conn *conn, const struct pool_action *dial)
{
    assert(dial->verb == POOL_DIAL);
    struct pool_route *route = dial->route;
    struct needs needs =
        dial->lease ? dial->lease->needs : (struct needs){.kind = route->warm_kind};
    bool is_shared = needs.kind == KIND_HTTP2 && route->limits.ttl > 0;
    *conn = (struct pool_conn){
        .route = route,
        .state = CONN_DIALING,
        .kinds = needs.kind,
        .pair = needs.pair ? *needs.pair : (struct address_pair){.to.any.sa_family = AF_UNSPEC},
        .is_chosen = needs.pair != NULL,
        .capacity = is_shared ? MIN(route->dial_capacity, route->limits.max_requests) : 1,
        .born = pool->now,
        .hinted_age = NEVER,
        .jitter = (unsigned)rand_r(&pool->random) % (MOST_JITTER + 1)};
    conn_insert(pool, conn);
    if (dial->lease)
        lease_await(pool, dial->lease, conn);
    else
        conn_set_state(pool, conn, CONN_SPARE);
}

/* Its waiters take it with no look at its age, or a short ttl would make them wait for ever. */
static void serve_waiters(struct pool *pool, struct pool_conn *conn)
{
    for (struct lease *lease; (lease = TAILQ_FIRST(&conn->waiters)) && conn_has_room(conn);)
        conn_grant(pool, conn, lease);
    conn_dismiss_waiters(pool, conn);
    conn_settle(pool, conn);
    match_conn(pool, conn);
}

void pool_conn_ready(struct pool *pool, mono_t now, struct pool_conn *conn, enum http_kind kind,
                     unsigned capacity, const struct address_pair *pair)
{
    assert(pool_conn_is_dialing(conn) && capacity > 0);
    pool->now = conn->born = conn->idle_since = now;
    conn->route->failed_dials = 0;
    conn->kinds |= kind;
    conn->capacity = capacity;
    if (!conn->is_chosen)
        conn->pair = *pair;
    serve_waiters(pool, conn);
}

void pool_conn_failed(struct pool *pool, mono_t now, struct pool_conn *conn)
{
    assert(pool_conn_is_dialing(conn));
    struct pool_route *route = conn->route;
    pool->now = now;
    for (struct lease *lease; (lease = TAILQ_FIRST(&conn->waiters));)
        lease_answer(pool, lease, REJECT_DIAL_FAILED);
    conn_retire(pool, conn, CLOSE_ERROR);

    /* In an outage, the others would wait for one connect_timeout after another. */
    if (++route->failed_dials < OUTAGE_FAILURES || route->size > route_dialing(route))
        return;
    for (struct lease *next, *lease = TAILQ_FIRST(&route->pending); lease; lease = next) {
        next = TAILQ_NEXT(lease, link);
        if (conn_suits(conn, &lease->needs))
            lease_answer(pool, lease, REJECT_DIAL_FAILED);
    }
}

/* Connections */

void pool_conn_retire(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    bool had_waiters = conn->waiting > 0;
    conn_retire(pool, conn, reason);
    /* The next dial gets a new connect_timeout, so only lease_timeout can end a series of these. */
    if (had_waiters)
        queue_time_out(pool, conn->route);
}

void pool_conn_closed(struct pool *pool, mono_t now, struct pool_conn *conn,
                      enum close_reason reason)
{
    assert(!pool_conn_is_dialing(conn));
    pool->now = now;
    /* A connection that is pinned or draining has an idle age that says nothing of the pool's. */
    if (!conn->retiring)
        conn_note_idle(pool, conn, IDLE_CLOSED);
    conn_retire(pool, conn, reason);
}

void pool_conn_set_capacity(struct pool *pool, mono_t now, struct pool_conn *conn,
                            unsigned capacity)
{
    assert(!pool_conn_is_dialing(conn) && capacity > 0);
    pool->now = now;
    conn->capacity = capacity;
    if (conn->state == CONN_SHARED || conn->state == CONN_BUSY)
        serve_waiters(pool, conn);
}

void pool_conn_hint(struct pool_conn *conn, duration_t timeout)
{
    conn->hinted_age = age_before_timeout(timeout, 0);
}

/* Validation */

void pool_conn_validating(struct pool *pool, struct pool_conn *conn)
{
    assert(!pool_conn_is_dialing(conn));
    if (!conn->retiring)
        conn_set_state(pool, conn, CONN_VALIDATING);
}

void pool_conn_validated(struct pool *pool, mono_t now, struct pool_conn *conn)
{
    if (conn->state != CONN_VALIDATING)
        return;
    pool->now = now;
    if (conn->leases == 0) {
        conn_note_idle(pool, conn, IDLE_ANSWERED);
        conn->idle_since = now;
    }
    serve_waiters(pool, conn);
}

void pool_conn_replace(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    assert(!pool_conn_is_dialing(conn));
    /* Waiters who would have shared it will share its replacement instead. */
    if (conn->waiting > 0 && conn->capacity == 1)
        TAILQ_FIRST(&conn->waiters)->needs.fresh = true;
    conn_retire(pool, conn, reason);
}

void pool_conn_unresponsive(struct pool *pool, struct pool_conn *conn, mono_t asked_at)
{
    conn->route->safe_age.answered = 0;
    note_loss(pool, conn, asked_at - conn->idle_since);
    pool_conn_replace(pool, conn, CLOSE_VALIDATION_FAILED);
    close_idle(pool, conn->route, CLOSE_VALIDATION_FAILED);
}
