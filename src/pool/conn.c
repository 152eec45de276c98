#include "pool/conn.h"

#include <assert.h>

/* Why it has carried its last request, or CLOSE_NONE. A lease that goes unused undoes this. */
static enum close_reason spent(const struct pool_conn *conn)
{
    const struct pool_limits *limits = &conn->route->limits;
    if (conn->requests >= limits->max_requests)
        return CLOSE_MAX_REQUESTS;
    return limits->ttl == 0 && conn->requests > 0 ? CLOSE_TTL : CLOSE_NONE;
}

bool conn_has_room(const struct pool_conn *conn)
{
    return !conn->retiring && conn->leases < conn->capacity && !spent(conn);
}

void conn_settle(struct pool *pool, struct pool_conn *conn)
{
    if (conn->leases > 0) {
        conn_set_state(pool, conn, conn_has_room(conn) ? CONN_SHARED : CONN_BUSY);
    } else if (conn->retiring || spent(conn)) {
        conn->retiring = conn->retiring ? conn->retiring : spent(conn);
        conn_set_state(pool, conn, CONN_CLOSING);
    } else {
        conn_set_state(pool, conn, conn->is_kept ? CONN_KEPT : CONN_IDLE);
        conn_check_age(pool, conn);
    }
}

void conn_retire(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    assert(reason != CLOSE_NONE);
    if (conn->retiring)
        return;
    bool is_young = pool_conn_is_dialing(conn) || pool->now - conn->born < WARMING_PAUSE;
    if (conn->requests == 0 && is_young)
        conn->route->warming_paused_until = pool->now + WARMING_PAUSE;
    conn_dismiss_waiters(pool, conn);
    conn->retiring = spent(conn) ? spent(conn) : reason;
    conn_settle(pool, conn);
}

void conn_grant(struct pool *pool, struct pool_conn *conn, struct lease *lease)
{
    assert(conn_has_room(conn));
    lease_answer(pool, lease, REJECT_NONE);
    lease->conn = conn;
    lease->reused = !pool_conn_is_dialing(conn);
    lease->conn_idled = conn->leases == 0 ? pool->now - conn->idle_since : 0;
    conn->leases++;
    conn->alone += lease->needs.alone;
    conn->requests++;
    conn_settle(pool, conn);
}

/* Age */

static duration_t hinted_age(const struct pool_conn *conn)
{
    return conn->requests > 0 ? conn->hinted_age : conn->route->hinted_age;
}

struct expiry {
    mono_t at; /* or NEVER */
    enum close_reason reason;
};

static struct expiry earlier(struct expiry expiry, mono_t at, enum close_reason reason)
{
    return at < expiry.at ? (struct expiry){at, reason} : expiry;
}

bool conn_check_age(struct pool *pool, struct pool_conn *conn)
{
    const struct pool_limits *limits = &conn->route->limits;
    duration_t ttl = limits->ttl;
    struct expiry end = {ttl == NEVER ? NEVER : conn->born + ttl - ttl / 1000 * conn->jitter,
                         CLOSE_TTL};
    if (conn->state == CONN_SHARED) {
        /* Long streams may keep it open for hours, so its replacement needs a slot of its own. */
        if (pool->now < end.at || !route_has_slot(pool, conn->route))
            return true;
    } else {
        end = earlier(end, conn->idle_since + limits->idle_timeout, CLOSE_IDLE);
        end = earlier(end, conn->idle_since + hinted_age(conn), CLOSE_KEEP_ALIVE_HINT);
        if (pool->now < end.at) {
            timer_set_by(&pool->conn_timers, &conn->timer, end.at);
            return true;
        }
        conn_note_idle(pool, conn, IDLE_OPEN);
    }
    conn_retire(pool, conn, end.reason);
    return false;
}

void conn_note_idle(struct pool *pool, const struct pool_conn *conn, enum idle_fate fate)
{
    if (conn->route->limits.learn_idle_timeout)
        safe_age_note(&conn->route->safe_age, pool->now, fate, pool->now - conn->idle_since,
                      conn->requests > conn->leases);
}

bool conn_is_safe_at(const struct pool_conn *conn, mono_t now)
{
    const struct pool_route *route = conn->route;
    return !route->limits.learn_idle_timeout ||
           now - conn->idle_since < safe_age_limit(&route->safe_age, conn->requests > 0,
                                                   hinted_age(conn), route->round_trip);
}
