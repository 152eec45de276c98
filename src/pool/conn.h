/* The moves of one connection: how it is leased, how it ages, and how it ends. */
#pragma once

#include "pool/core.h"

#define MOST_JITTER 100 /* thousandths of the ttl */
/* After a wasted dial. It keeps min_idle from dialling in a tight loop at an upstream that is down.
 */
#define WARMING_PAUSE SECOND

bool conn_has_room(const struct pool_conn *);
/* Puts it in the state that its leases call for: idle, kept, shared, busy or closing. */
void conn_settle(struct pool *, struct pool_conn *);
/* For an idle or a shared one: retires it if it is too old, and then returns false. */
bool conn_check_age(struct pool *, struct pool_conn *);
/* Closes it now, or with its last lease. The first reason given stands. */
void conn_retire(struct pool *, struct pool_conn *, enum close_reason);
void conn_grant(struct pool *, struct pool_conn *, struct lease *);

/* Tells its route what has become of it since it fell idle. */
void conn_note_idle(struct pool *, const struct pool_conn *, enum idle_fate);
/* Whether an idle one is at an age at which the upstream is known not to close it. */
bool conn_is_safe_at(const struct pool_conn *, mono_t now);

static inline bool conn_is_safe(const struct pool *pool, const struct pool_conn *conn)
{
    return conn_is_safe_at(conn, pool->now);
}
