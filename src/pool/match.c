#include "pool/match.h"

/* A dial that takes longer has usually lost a packet, and TCP waits a second to send it again. */
#define YOUNG_DIAL SECOND

enum match {
    MATCH_NO,
    MATCH_TAKE,
    MATCH_AWAIT,    /* its dial or validation */
    MATCH_VALIDATE, /* and await that */
    MATCH_TOO_OLD,  /* for a request that can't be replayed */
    MATCH_DOUBTED,  /* too old for any request, on a path that keeps losing connections */
};

bool conn_suits(const struct pool_conn *conn, const struct needs *needs)
{
    return (conn->kinds & needs->kind) &&
           (needs->pair ? address_pair_equal(needs->pair, &conn->pair) : !conn->is_chosen);
}

static bool has_no_other_way(const struct pool *pool, const struct lease *lease)
{
    return lease->state == LEASE_PENDING && !route_has_slot(pool, lease->route);
}

static bool has_room_for(const struct pool *pool, const struct pool_conn *conn,
                         const struct lease *lease)
{
    unsigned users = conn->leases + conn->waiting;
    bool is_exclusive = lease->needs.alone || conn->alone > 0;
    return users == 0 ||
           (users < conn->capacity && (!is_exclusive || has_no_other_way(pool, lease)));
}

static enum match match_idle(const struct pool *pool, const struct pool_conn *conn,
                             const struct needs *needs)
{
    const struct pool_route *route = conn->route;
    duration_t age = pool->now - conn->idle_since;
    bool is_due = age >= route->limits.validate_after_inactivity;
    if (safe_age_is_doubted(&route->safe_age, age))
        return MATCH_DOUBTED;
    if (conn->kinds != KIND_HTTP2) {
        if (is_due && route->limits.has_validate_request)
            return MATCH_VALIDATE;
        return !needs->no_replay || conn_is_safe(pool, conn) ? MATCH_TAKE : MATCH_TOO_OLD;
    }
    /* A request that could leave a dead connection goes out together with its PING. */
    if ((!needs->no_replay && !needs->is_write) ||
        (!is_due && (!needs->no_replay || conn_is_safe(pool, conn))))
        return MATCH_TAKE;
    bool is_safe = route->limits.validate_after_inactivity > 0 &&
                   age < safe_age_without_ping(&route->safe_age, route->round_trip);
    return is_safe ? MATCH_TAKE : MATCH_VALIDATE;
}

static enum match match_of(const struct pool *pool, const struct pool_conn *conn,
                           const struct lease *lease)
{
    if (lease->needs.fresh || !conn_suits(conn, &lease->needs) || !has_room_for(pool, conn, lease))
        return MATCH_NO;
    switch (conn->state) {
    case CONN_SPARE:
        return pool->now - conn->born < YOUNG_DIAL && conn->route->failed_dials == 0 ? MATCH_AWAIT
                                                                                     : MATCH_NO;
    case CONN_DIALING:
    case CONN_VALIDATING:
        return MATCH_AWAIT;
    case CONN_IDLE:
    case CONN_KEPT:
        return match_idle(pool, conn, &lease->needs);
    case CONN_SHARED:
        return MATCH_TAKE;
    default:
        return MATCH_NO;
    }
}

bool match_try(struct pool *pool, struct pool_conn *conn, struct lease *lease)
{
    enum match match = match_of(pool, conn, lease);
    if (match == MATCH_NO || (match != MATCH_AWAIT && !conn_check_age(pool, conn)))
        return false;
    if (match == MATCH_DOUBTED) {
        conn->route->safe_age.losses.to_skip--;
        conn_retire(pool, conn, CLOSE_LEARNED_IDLE);
        return false;
    }
    if (match == MATCH_TOO_OLD) {
        /* It stays open to prove a longer age, unless that would prove nothing. */
        if (conn->route->safe_age.needs_answers)
            conn_retire(pool, conn, CLOSE_LEARNED_IDLE);
        return false;
    }
    if (match == MATCH_TAKE) {
        conn_grant(pool, conn, lease);
        return true;
    }
    if (match == MATCH_VALIDATE)
        conn_order_validation(pool, conn);
    lease->delayed =
        lease->delayed || (conn->state == CONN_VALIDATING && conn->kinds != KIND_HTTP2);
    lease_await(pool, lease, conn);
    return true;
}

static bool try_each(struct pool *pool, struct lease *lease, enum conn_state state,
                     bool newest_first)
{
    struct conn_list *list = &lease->route->in_state[state];
    struct pool_conn *next, *conn = newest_first ? TAILQ_LAST(list, conn_list) : TAILQ_FIRST(list);
    for (; conn; conn = next) {
        next =
            newest_first ? TAILQ_PREV(conn, conn_list, state_link) : TAILQ_NEXT(conn, state_link);
        /* One that is being validated for its own client. */
        if (!conn->is_kept && match_try(pool, conn, lease))
            return true;
    }
    return false;
}

static bool try_idle(struct pool *pool, struct lease *lease)
{
    const struct pool_route *route = lease->route;
    bool newest_first = route->limits.reuse_order == REUSE_LIFO;
    const struct conn_list *idle = &route->in_state[CONN_IDLE];
    const struct pool_conn *conn = newest_first ? TAILQ_LAST(idle, conn_list) : TAILQ_FIRST(idle);
    if (conn && lease->needs.no_replay && !conn_is_safe(pool, conn)) {
        /* Each idle connection shows that its age can be survived. */
        TAILQ_FOREACH (conn, idle, state_link)
            conn_note_idle(pool, conn, IDLE_OPEN);
        newest_first = true;
    }
    return try_each(pool, lease, CONN_IDLE, newest_first);
}

bool match_waiter(struct pool *pool, struct lease *lease)
{
    const struct needs *needs = &lease->needs;
    if (needs->fresh)
        return false;
    /* Shared connections are filled first, so that the idle ones can expire. */
    bool shares = needs->kind == KIND_HTTP2 && (!needs->alone || has_no_other_way(pool, lease));
    return (shares && try_each(pool, lease, CONN_SHARED, false)) ||
           try_each(pool, lease, CONN_VALIDATING, false) || try_idle(pool, lease) ||
           (shares && try_each(pool, lease, CONN_DIALING, false)) ||
           try_each(pool, lease, CONN_SPARE, true);
}

static bool is_on_offer(const struct pool *pool, const struct pool_conn *conn)
{
    return conn->state == CONN_IDLE ||
           (conn->state == CONN_SHARED && (conn->alone == 0 || !route_has_slot(pool, conn->route)));
}

void match_conn(struct pool *pool, struct pool_conn *conn)
{
    struct lease *next, *lease = TAILQ_FIRST(&conn->route->queue);
    for (; lease && is_on_offer(pool, conn); lease = next) {
        next = TAILQ_NEXT(lease, queue_link);
        match_try(pool, conn, lease);
    }
}
