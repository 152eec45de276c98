/* What the pool's own files share: conn.c has a connection's life, queue.c a route's waiters. */
#pragma once

#include "base/memory.h"
#include "pool/pool.h"

/* Has pool_next() look at the route. */
void route_touch(struct pool *, struct pool_route *);
/* The route's next action, if it has one. */
bool route_next_action(struct pool *, struct pool_route *, struct pool_action *);
/* Leaves the list of routes that max_total holds back. */
void route_unblock(struct pool_route *);
/* Whether the route should give a freed connection's slot to another. */
bool route_should_yield(struct pool *, const struct pool_route *);
/* Puts off dialling for min_idle, for longer each time. */
void route_back_off_warming(struct pool *, struct pool_route *);
/* Once nobody waits for its dials, lets other routes take their slots. */
void route_spare_dials(struct pool *, struct pool_route *);
/* After a failed dial that took `duration`. */
void route_reject_for_dial(struct pool *, struct pool_route *, duration_t duration, bool dedicated);

void lease_grant(struct pool *, struct lease *, struct pool_conn *, bool reused);
void lease_reject(struct pool *, struct lease *, enum rejection);
/* Moves a waiter to those that need a connection of their own. */
void lease_need_fresh(struct lease *);

void conn_take_lease(struct pool *, struct pool_conn *);
void conn_drop_lease(struct pool *, struct pool_conn *);
/* After a response: its hint, or its lack of one, stands for connections that have had none. */
void conn_share_hint(struct pool *, const struct pool_conn *);
void conn_start_validation(struct pool *, struct pool_conn *);
/* Retires it if its time is up, or else sets its timer. False if it was retired. */
bool conn_check_age(struct pool *, struct pool_conn *);
/* Retires it if it is too old to trust with a request that can't be replayed. False if so. */
bool conn_check_suspicion(struct pool *, struct pool_conn *);
void conn_evict(struct pool *, struct pool_conn *);
/* The connection to close when its slot is needed, or NULL. */
struct pool_conn *pool_evictable(struct pool *);
