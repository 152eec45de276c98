/* The connections' states and the queue: the only code that edits their lists. It has no policy. */
#pragma once

#include "pool/pool.h"

void pool_wake(struct pool *);
/* Has pool_next() look at the route. */
void route_touch(struct pool *, struct pool_route *);

/* Counts a new connection, in the state that it has. */
void conn_insert(struct pool *, struct pool_conn *);
void conn_set_state(struct pool *, struct pool_conn *, enum conn_state);

/* Puts a lease in its route's queue, in the order of `since`. */
void lease_enqueue(struct pool *, struct lease *);
/* Takes it out of any list, to LEASE_NONE. A dial that was for it alone becomes spare. */
void lease_detach(struct pool *, struct lease *);
/* With REJECT_NONE, the caller then gives it a connection. */
void lease_answer(struct pool *, struct lease *, enum rejection);
/* Rejects the pending waiters past lease_timeout. Returns when to do so again. */
mono_t queue_time_out(struct pool *, struct pool_route *);

/* The oldest waiter that is fresh, or the oldest that is not; or NULL. */
struct lease *queue_first(const struct pool_route *, bool fresh);
/* How many waiters one connection is expected to serve. */
uint64_t queue_per_conn(const struct pool_route *);
/* How many waiters, apart from fresh ones, the validations and this many dials will not serve. */
unsigned queue_uncovered(const struct pool_route *, unsigned dials);
/* The waiters for whom no connection is on its way. */
unsigned queue_pending(const struct pool_route *);

static inline struct pool_conn *route_first(const struct pool_route *route, enum conn_state state)
{
    return TAILQ_FIRST(&route->in_state[state]);
}

static inline struct pool_conn *route_last(const struct pool_route *route, enum conn_state state)
{
    return TAILQ_LAST(&route->in_state[state], conn_list);
}

static inline unsigned route_dialing(const struct pool_route *route)
{
    return route->count[CONN_DIALING] + route->count[CONN_DEDICATED] + route->count[CONN_SPARE];
}
