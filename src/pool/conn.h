/* The moves of an established connection, which the events and the scheduler both make. */
#pragma once

#include "pool/core.h"

/* Puts it in the state that its leases call for: idle, shared, busy or closing. */
void conn_settle(struct pool *, struct pool_conn *);
/* Takes it out of use if it has expired, and returns false. Otherwise sets its timer. */
bool conn_check_age(struct pool *, struct pool_conn *);
/* Closes it now, or with its last lease. The first reason given stands. */
void conn_retire(struct pool *, struct pool_conn *, enum close_reason);

/* Tells the route's estimate what has become of it since it fell idle. */
void conn_note_idle(struct pool *, const struct pool_conn *, enum idle_fate);

/* The oldest waiter that may take it, or NULL. */
struct lease *conn_next_waiter(const struct pool *, const struct pool_conn *);
void conn_grant(struct pool *, struct pool_conn *, struct lease *, bool reused);
/* One of its leases has ended. Decides whether it stays with its route. */
void conn_release(struct pool *, struct pool_conn *);
/* Whether a connection of this route should be yielding. */
bool route_slot_is_wanted(const struct pool *, const struct pool_route *);
