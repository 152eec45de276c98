#include "pool/conn.h"

#include <assert.h>

#include "pool/ageing.h"

static enum conn_state state_by_room(const struct pool_conn *conn)
{
    return !conn->retiring && conn->leases < conn->capacity ? CONN_SHARED : CONN_BUSY;
}

void conn_settle(struct pool *pool, struct pool_conn *conn)
{
    if (conn->leases > 0) {
        if (conn->state != CONN_EXPIRED || conn->retiring)
            conn_set_state(pool, conn, state_by_room(conn));
    } else if (conn->retiring) {
        conn_set_state(pool, conn, CONN_CLOSING);
    } else {
        conn_set_state(pool, conn, CONN_IDLE);
        conn_check_age(pool, conn);
    }
}

void conn_retire(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    assert(reason != CLOSE_NONE && !conn->dialed_for);
    if (conn->retiring)
        return;
    conn->retiring = conn->state == CONN_PROBE ? CLOSE_LEARNED_IDLE : reason;
    conn_set_state(pool, conn, conn->leases > 0 ? CONN_BUSY : CONN_CLOSING);
}

void conn_note_idle(struct pool *pool, const struct pool_conn *conn, enum idle_fate fate)
{
    idle_estimate_note(&conn->route->estimate, pool->now, fate, pool->now - conn->idle_since,
                       conn->requests > 0);
}

/* At its learned timeout, one connection at a time stays open, to see if that is still right. */
static void expire_unleased(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    struct pool_route *route = conn->route;
    conn_note_idle(pool, conn, IDLE_OPEN);
    if (conn->state == CONN_PROBE) {
        duration_t age = reason == CLOSE_IDLE ? NEVER : pool->now - conn->idle_since;
        idle_estimate_probed(&route->estimate, pool->now, age);
    } else if (reason == CLOSE_LEARNED_IDLE && route->count[CONN_PROBE] == 0 &&
               pool->now >= route->estimate.silent_drops.until) {
        conn_set_state(pool, conn, CONN_PROBE);
        timer_set_by(&pool->conn_timers, &conn->timer, ageing_expiry(conn, pool->now).at);
        return;
    }
    conn_retire(pool, conn, reason);
}

bool conn_check_age(struct pool *pool, struct pool_conn *conn)
{
    struct expiry expiry = ageing_expiry(conn, pool->now);
    if (pool->now < expiry.at) {
        timer_set_by(&pool->conn_timers, &conn->timer, expiry.at);
        if (conn->state == CONN_EXPIRED) /* a reload has raised the ttl */
            conn_set_state(pool, conn, state_by_room(conn));
        return true;
    }
    bool can_be_shared = conn->capacity > 1 && conn->route->limits.ttl > 0 && !conn->retiring;
    if (conn->leases == 0)
        expire_unleased(pool, conn, expiry.reason);
    else if (!can_be_shared)
        conn_retire(pool, conn, expiry.reason);
    else if (conn->state != CONN_YIELDING)
        conn_set_state(pool, conn, CONN_EXPIRED);
    return false;
}

struct lease *conn_next_waiter(const struct pool *pool, const struct pool_conn *conn)
{
    struct lease *lease = queue_first(conn->route, false);
    if (lease && lease->no_replay && !ageing_is_safe(conn, pool->now)) {
        while (lease && (lease->no_replay || lease->fresh))
            lease = TAILQ_NEXT(lease, link);
    }
    return lease;
}

void conn_grant(struct pool *pool, struct pool_conn *conn, struct lease *lease, bool reused)
{
    assert(!conn->retiring && conn->leases < conn->capacity);
    lease_answer(pool, lease, REJECT_NONE);
    lease->conn = conn;
    lease->reused = reused;
    lease->conn_idled = conn->leases == 0 ? pool->now - conn->idle_since : 0;
    conn->leases++;
    if (++conn->requests >= conn->route->limits.max_requests)
        conn->retiring = CLOSE_MAX_REQUESTS;
    conn_settle(pool, conn);
}

/* The route is over a limit that a reload lowered, or a fresh waiter has no slot. */
static bool route_wants_slot(const struct pool *pool, const struct pool_route *route)
{
    unsigned more = route->fresh_waiting > 0;
    return route->size + more > route->limits.max_per_route || pool->size + more > pool->max_total;
}

bool route_slot_is_wanted(const struct pool *pool, const struct pool_route *route)
{
    return route_wants_slot(pool, route) || !TAILQ_EMPTY(&pool->fairness.shut_out);
}

/* A shared connection may never be free by itself, so one at a time stops taking leases. */
static bool should_yield(const struct pool *pool, const struct pool_conn *conn)
{
    const struct pool_route *route = conn->route;
    if (conn->state == CONN_YIELDING)
        return true;
    if (route_wants_slot(pool, route))
        return route->count[CONN_YIELDING] == 0;
    return route_slot_is_wanted(pool, route) && TAILQ_EMPTY(&pool->yielding);
}

/* Closes a connection that has come free, if the next route in line has the better claim. */
static void offer_slot(struct pool *pool, struct pool_conn *conn)
{
    const struct pool_route *route = conn->route;
    const struct lease *oldest = TAILQ_FIRST(&route->queue);
    struct claim *next = oldest ? fairness_next(&pool->fairness) : NULL;
    if (!next || pool->size < pool->max_total)
        return;
    if (next != &route->claim && fairness_wins(next, route->size, oldest->since, pool->now)) {
        conn->retiring = CLOSE_EVICTED;
    } else {
        fairness_leave(next); /* so that the next free connection is offered to another route */
        fairness_join(&pool->fairness, next, next->size, next->since);
    }
}

void conn_release(struct pool *pool, struct pool_conn *conn)
{
    assert(conn->leases > 0);
    conn->leases--;
    conn->idle_since = pool->now;
    if (conn->state == CONN_VALIDATING)
        return;
    if (!conn->retiring && conn->leases == 0)
        offer_slot(pool, conn);
    if (!conn->retiring && conn->leases > 0 && should_yield(pool, conn))
        conn_set_state(pool, conn, CONN_YIELDING);
    else
        conn_settle(pool, conn);
}
