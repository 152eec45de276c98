#include "pool/core.h"

#include <assert.h>

void pool_wake(struct pool *pool)
{
    if (!pool->awake)
        pool->wake(pool);
    pool->awake = true;
}

void route_touch(struct pool *pool, struct pool_route *route)
{
    if (route->changed_link.tqe_prev)
        return;
    TAILQ_INSERT_TAIL(&pool->changed, route, changed_link);
    pool_wake(pool);
}

/* Connections */

/* Where the pool lists the connections in this state from every route, or NULL. */
static struct conn_list *pool_list(struct pool *pool, enum conn_state state)
{
    if (state == CONN_IDLE || state == CONN_SPARE || state == CONN_PROBE)
        return &pool->evictable;
    return state == CONN_YIELDING ? &pool->yielding : NULL;
}

void conn_insert(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    assert(conn->state == CONN_DIALING || conn->state == CONN_DEDICATED);
    TAILQ_INSERT_TAIL(&route->conns, conn, route_link);
    TAILQ_INSERT_TAIL(&route->in_state[conn->state], conn, state_link);
    route->count[conn->state]++;
    route->size++;
    pool->size++;
}

void conn_set_state(struct pool *pool, struct pool_conn *conn, enum conn_state state)
{
    struct pool_route *route = conn->route;
    assert(conn->state != CONN_CLOSING);
    route_touch(pool, route);
    if (conn->state == state)
        return;
    struct conn_list *from = pool_list(pool, conn->state), *to = pool_list(pool, state);
    if (from)
        TAILQ_REMOVE(from, conn, pool_link);
    TAILQ_REMOVE(&route->in_state[conn->state], conn, state_link);
    route->count[conn->state]--;

    conn->state = state;
    if (state == CONN_CLOSING) {
        TAILQ_REMOVE(&route->conns, conn, route_link);
        TAILQ_INSERT_TAIL(&pool->closing, conn, pool_link);
        timer_cancel(&pool->conn_timers, &conn->timer);
        route->size--;
        pool->size--;
        return;
    }
    TAILQ_INSERT_TAIL(&route->in_state[state], conn, state_link);
    route->count[state]++;
    if (state == CONN_IDLE)
        TAILQ_INSERT_TAIL(to, conn, pool_link);
    else if (to)
        TAILQ_INSERT_HEAD(to, conn, pool_link);
}

/* The queue */

void lease_enqueue(struct pool *pool, struct lease *lease)
{
    struct pool_route *route = lease->route;
    assert(lease->state == LEASE_NONE);
    struct lease *later = lease->since < pool->now ? TAILQ_FIRST(&route->queue) : NULL;
    while (later && later->since < lease->since)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, lease, link);
    else
        TAILQ_INSERT_TAIL(&route->queue, lease, link);
    lease->state = LEASE_WAITING;
    route->waiting++;
    route->arrivals++;
    route->fresh_waiting += lease->fresh;
    route_touch(pool, route);
}

void lease_detach(struct pool *pool, struct lease *lease)
{
    struct pool_route *route = lease->route;
    if (lease->state == LEASE_WAITING) {
        TAILQ_REMOVE(&route->queue, lease, link);
        route->waiting--;
        route->fresh_waiting -= lease->fresh;
    } else if (lease->state == LEASE_DIALING) {
        conn_set_state(pool, lease->conn, CONN_SPARE);
        lease->conn->dialed_for = NULL;
        lease->conn = NULL;
    } else if (lease->state == LEASE_ANSWERED) {
        TAILQ_REMOVE(&pool->answered, lease, link);
    }
    lease->state = LEASE_NONE;
}

void lease_answer(struct pool *pool, struct lease *lease, enum rejection rejection)
{
    assert(lease->state == LEASE_WAITING || lease->state == LEASE_DIALING);
    lease_detach(pool, lease);
    lease->state = LEASE_ANSWERED;
    lease->rejection = rejection;
    TAILQ_INSERT_TAIL(&pool->answered, lease, link);
}

mono_t queue_time_out(struct pool *pool, struct pool_route *route)
{
    /* A waiter whose connection is on its way is timed by connect_timeout instead. */
    unsigned covered = route->waiting - queue_pending(route);
    struct lease *next, *lease = TAILQ_FIRST(&route->queue);
    for (; covered < route->waiting && lease; lease = next) {
        next = TAILQ_NEXT(lease, link);
        if (pool->now < lease->since + route->limits.lease_timeout)
            return lease->since + route->limits.lease_timeout;
        if (lease->fresh || covered == 0)
            lease_answer(pool, lease, REJECT_TIMEOUT);
        else
            covered--;
    }
    return NEVER;
}

struct lease *queue_first(const struct pool_route *route, bool fresh)
{
    if (route->fresh_waiting == (fresh ? 0 : route->waiting))
        return NULL;
    struct lease *lease = TAILQ_FIRST(&route->queue);
    while (lease->fresh != fresh)
        lease = TAILQ_NEXT(lease, link);
    return lease;
}

uint64_t queue_per_conn(const struct pool_route *route)
{
    return route->limits.ttl == 0 ? 1 : MIN(route->dial_capacity, route->limits.max_requests);
}

unsigned queue_uncovered(const struct pool_route *route, unsigned dials)
{
    unsigned waiting = route->waiting - route->fresh_waiting;
    uint64_t covered = (route->count[CONN_VALIDATING] + dials) * queue_per_conn(route);
    return waiting - (unsigned)MIN(waiting, covered);
}

unsigned queue_pending(const struct pool_route *route)
{
    if (route->waiting == 0)
        return 0;
    return queue_uncovered(route, route->count[CONN_DIALING]) + route->fresh_waiting;
}
