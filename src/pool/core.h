/* The connections' states and the queue: the only code that edits their lists. It has no policy. */
#pragma once

#include "base/memory.h"
#include "pool/pool.h"

void pool_wake(struct pool *);
/* Has pool_next() look at the route. */
void route_touch(struct pool *, struct pool_route *);

/* Counts a new dial. */
void conn_insert(struct pool *, struct pool_conn *);
void conn_set_state(struct pool *, struct pool_conn *, enum conn_state);
/* Has pool_next() ask for its validation. */
void conn_order_validation(struct pool *, struct pool_conn *);
/* Takes the next connection that is due for an action, or returns NULL. */
struct pool_conn *pool_take_due(struct pool *);
/* Its waiters become pending. */
void conn_dismiss_waiters(struct pool *, struct pool_conn *);

/* Puts a lease in its route's queue, as pending, in the order of `since`. */
void lease_enqueue(struct pool *, struct lease *);
/* Has a waiter wait for this dial or validation. */
void lease_await(struct pool *, struct lease *, struct pool_conn *);
/* Takes it out of any list, to LEASE_NONE. A dial that was for it alone becomes spare. */
void lease_detach(struct pool *, struct lease *);
/* With REJECT_NONE, the caller then gives it a connection. */
void lease_answer(struct pool *, struct lease *, enum rejection);
/* Rejects the pending waiters past lease_timeout. Returns when to do so again. */
mono_t queue_time_out(struct pool *, struct pool_route *);

static inline struct pool_conn *route_first(const struct pool_route *route, enum conn_state state)
{
    return TAILQ_FIRST(&route->in_state[state]);
}

static inline unsigned route_dialing(const struct pool_route *route)
{
    return route->count[CONN_DIALING] + route->count[CONN_SPARE];
}

/* The idle connection that would be missed least, or NULL. */
static inline struct pool_conn *route_least_needed(const struct pool_route *route)
{
    return route_first(route, route->count[CONN_KEPT] > 0 ? CONN_KEPT : CONN_IDLE);
}

/* Whether max_per_route and max_total allow it another connection, if need be by an eviction. */
static inline bool route_has_slot(const struct pool *pool, const struct pool_route *route)
{
    return (route->size < route->limits.max_per_route || route_least_needed(route)) &&
           (!pool_is_full(pool) || !TAILQ_EMPTY(&pool->evictable));
}
