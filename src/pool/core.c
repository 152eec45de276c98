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

void conn_insert(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    assert(conn->state == CONN_DIALING);
    TAILQ_INIT(&conn->waiters);
    TAILQ_INSERT_TAIL(&route->conns, conn, route_link);
    TAILQ_INSERT_TAIL(&route->in_state[conn->state], conn, state_link);
    route->count[conn->state]++;
    route->size++;
    pool->size++;
}

static bool is_evictable(const struct pool_conn *conn)
{
    return conn->state == CONN_SPARE || pool_conn_is_idle(conn);
}

static void leave_pool_list(struct pool *pool, struct pool_conn *conn)
{
    if (conn->pool_link.tqe_prev)
        TAILQ_REMOVE(is_evictable(conn) ? &pool->evictable : &pool->due, conn, pool_link);
    conn->pool_link.tqe_prev = NULL;
}

void conn_set_state(struct pool *pool, struct pool_conn *conn, enum conn_state state)
{
    struct pool_route *route = conn->route;
    assert(conn->state != CONN_CLOSING);
    route_touch(pool, route);
    if (conn->state == state)
        return;
    leave_pool_list(pool, conn);
    TAILQ_REMOVE(&route->in_state[conn->state], conn, state_link);
    route->count[conn->state]--;

    conn->state = state;
    if (state == CONN_CLOSING) {
        TAILQ_REMOVE(&route->conns, conn, route_link);
        TAILQ_INSERT_TAIL(&pool->due, conn, pool_link);
        timer_cancel(&pool->conn_timers, &conn->timer);
        route->size--;
        pool->size--;
        return;
    }
    TAILQ_INSERT_TAIL(&route->in_state[state], conn, state_link);
    route->count[state]++;
    if (state == CONN_SPARE)
        TAILQ_INSERT_HEAD(&pool->evictable, conn, pool_link);
    else if (is_evictable(conn))
        TAILQ_INSERT_TAIL(&pool->evictable, conn, pool_link);
}

void conn_order_validation(struct pool *pool, struct pool_conn *conn)
{
    assert(pool_conn_is_idle(conn));
    conn_set_state(pool, conn, CONN_VALIDATING);
    TAILQ_INSERT_TAIL(&pool->due, conn, pool_link);
}

struct pool_conn *pool_take_due(struct pool *pool)
{
    struct pool_conn *conn = TAILQ_FIRST(&pool->due);
    if (conn)
        leave_pool_list(pool, conn);
    return conn;
}

/* The queue */

/* The usual places are the two ends, and neither needs a search. */
#define INSERT_BY_AGE(list, item, field)                                                      \
    do {                                                                                      \
        struct lease *last = TAILQ_LAST(list, lease_list);                                    \
        struct lease *later = last && last->since > (item)->since ? TAILQ_FIRST(list) : NULL; \
        while (later && later->since < (item)->since)                                         \
            later = TAILQ_NEXT(later, field);                                                 \
        if (later)                                                                            \
            TAILQ_INSERT_BEFORE(later, item, field);                                          \
        else                                                                                  \
            TAILQ_INSERT_TAIL(list, item, field);                                             \
    } while (0)

static void make_pending(struct pool *pool, struct lease *waiter)
{
    INSERT_BY_AGE(&waiter->route->pending, waiter, link);
    waiter->state = LEASE_PENDING;
    waiter->route->pending_count++;
    route_touch(pool, waiter->route);
}

/* It keeps its place in the queue. */
static void stop_waiting(struct pool *pool, struct lease *lease)
{
    struct pool_conn *conn = lease->conn;
    if (lease->state == LEASE_PENDING) {
        TAILQ_REMOVE(&lease->route->pending, lease, link);
        lease->route->pending_count--;
        return;
    }
    TAILQ_REMOVE(&conn->waiters, lease, link);
    conn->alone -= lease->needs.alone;
    lease->conn = NULL;
    if (--conn->waiting == 0 && conn->state == CONN_DIALING)
        conn_set_state(pool, conn, CONN_SPARE);
}

void conn_dismiss_waiters(struct pool *pool, struct pool_conn *conn)
{
    for (struct lease *lease; (lease = TAILQ_LAST(&conn->waiters, lease_list));) {
        stop_waiting(pool, lease);
        make_pending(pool, lease);
    }
}

void lease_enqueue(struct pool *pool, struct lease *waiter)
{
    assert(waiter->state == LEASE_NONE);
    INSERT_BY_AGE(&waiter->route->queue, waiter, queue_link);
    make_pending(pool, waiter);
}

void lease_await(struct pool *pool, struct lease *lease, struct pool_conn *conn)
{
    assert(lease->state == LEASE_PENDING || lease->state == LEASE_WAITING);
    stop_waiting(pool, lease);
    TAILQ_INSERT_TAIL(&conn->waiters, lease, link);
    lease->state = LEASE_WAITING;
    lease->conn = conn;
    conn->waiting++;
    conn->alone += lease->needs.alone;
    if (conn->state == CONN_SPARE)
        conn_set_state(pool, conn, CONN_DIALING);
}

void lease_detach(struct pool *pool, struct lease *lease)
{
    if (lease->state == LEASE_PENDING || lease->state == LEASE_WAITING) {
        stop_waiting(pool, lease);
        TAILQ_REMOVE(&lease->route->queue, lease, queue_link);
    } else if (lease->state == LEASE_ANSWERED) {
        TAILQ_REMOVE(&pool->answered, lease, link);
    }
    lease->state = LEASE_NONE;
}

void lease_answer(struct pool *pool, struct lease *lease, enum rejection rejection)
{
    assert(lease->state == LEASE_PENDING || lease->state == LEASE_WAITING);
    lease_detach(pool, lease);
    lease->state = LEASE_ANSWERED;
    lease->rejection = rejection;
    TAILQ_INSERT_TAIL(&pool->answered, lease, link);
}

mono_t queue_time_out(struct pool *pool, struct pool_route *route)
{
    for (struct lease *lease; (lease = TAILQ_FIRST(&route->pending));) {
        if (pool->now < lease->since + route->limits.lease_timeout)
            return lease->since + route->limits.lease_timeout;
        lease_answer(pool, lease, REJECT_TIMEOUT);
    }
    return NEVER;
}
