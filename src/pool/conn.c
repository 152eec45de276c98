/* The life of one connection: dialled, leased, idle, retired. */
#include <assert.h>
#include <stdlib.h>

#include "pool/internal.h"

#define MOST_JITTER 100 /* thousandths */
#define LONGEST_REPLACEMENT_LEAD (2 * SECOND)
#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (30 * SECOND)
#define DIED_YOUNG SECOND
#define WITNESS_PATIENCE 4 /* times the estimate */

static bool is_evictable(const struct pool_conn *conn)
{
    return conn->state == CONN_IDLE || conn->state == CONN_WATCHED || conn->spare;
}

static void leave_state(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    if (is_evictable(conn))
        TAILQ_REMOVE(&pool->idle, conn, idle_link);
    if (conn->state == CONN_IDLE)
        TAILQ_REMOVE(&route->idle, conn, state_link);
    else if (conn->state == CONN_SHARED)
        TAILQ_REMOVE(&route->shared, conn, state_link);
    else if (conn->state == CONN_WATCHED)
        route->witness = NULL;
    route->in_state[conn->state]--;
    route->dedicated_dials -= conn->dedicated;
    route->expiring -= conn->expiring;
    conn->dedicated = conn->spare = conn->expiring = false;
}

/* The only place where a connection changes its state, and with it its lists. */
static void set_state(struct pool *pool, struct pool_conn *conn, enum conn_state state)
{
    struct pool_route *route = conn->route;
    route_touch(pool, route);
    if (conn->state == state)
        return;
    leave_state(pool, conn);
    conn->state = state;
    route->in_state[state]++;
    if (state == CONN_IDLE) {
        TAILQ_INSERT_TAIL(&route->idle, conn, state_link);
        TAILQ_INSERT_TAIL(&pool->idle, conn, idle_link);
    } else if (state == CONN_SHARED) {
        TAILQ_INSERT_TAIL(&route->shared, conn, state_link);
    } else if (state == CONN_WATCHED) {
        route->witness = conn;
        TAILQ_INSERT_HEAD(&pool->idle, conn, idle_link);
    } else if (state == CONN_CLOSING) {
        TAILQ_REMOVE(&route->conns, conn, route_link);
        TAILQ_INSERT_TAIL(&pool->closing, conn, state_link);
        timer_cancel(&pool->conn_timers, &conn->timer);
        if (pool->yielding == conn)
            pool->yielding = NULL;
        route->size--;
        pool->size--;
    }
}

/* Puts an established connection in the state that its leases call for. */
static void settle(struct pool *pool, struct pool_conn *conn)
{
    if (conn->leases > 0) {
        bool has_room = !conn->retiring && conn->leases < conn->capacity;
        set_state(pool, conn, has_room ? CONN_SHARED : CONN_BUSY);
    } else if (conn->retiring) {
        set_state(pool, conn, CONN_CLOSING);
    } else {
        set_state(pool, conn, CONN_IDLE);
        conn_check_age(pool, conn);
    }
}

void pool_conn_retire(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    if (conn->retiring)
        return;
    conn->retiring = reason;
    struct lease *orphan = conn->dialed_for;
    conn->dialed_for = NULL;
    if (orphan)
        lease_need_fresh(orphan);
    if (conn->leases > 0)
        set_state(pool, conn, CONN_BUSY);
    else
        set_state(pool, conn, CONN_CLOSING);
}

void conn_evict(struct pool *pool, struct pool_conn *conn)
{
    pool_conn_retire(pool, conn, conn->state == CONN_WATCHED ? CLOSE_LEARNED_IDLE : CLOSE_EVICTED);
}

void route_spare_dials(struct pool *pool, struct pool_route *route)
{
    if (route->waiting > 0 || route->in_state[CONN_DIALING] == 0)
        return;
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &route->conns, route_link) {
        if (conn->state == CONN_DIALING && !conn->dialed_for && !conn->spare) {
            conn->spare = true;
            TAILQ_INSERT_HEAD(&pool->idle, conn, idle_link);
        }
    }
}

struct pool_conn *pool_evictable(struct pool *pool)
{
    struct pool_conn *conn;
    /* A spare dial stops being one once a request counts on it. */
    while ((conn = TAILQ_FIRST(&pool->idle)) && conn->spare && conn->route->waiting > 0) {
        TAILQ_REMOVE(&pool->idle, conn, idle_link);
        conn->spare = false;
    }
    return conn;
}

/* Ageing */

struct ending {
    mono_t at;
    enum close_reason reason;
};

static void end_by(struct ending *ending, mono_t at, enum close_reason reason)
{
    if (at < ending->at)
        *ending = (struct ending){at, reason};
}

static duration_t learned_timeout(const struct pool *pool, const struct pool_route *route)
{
    return route->limits.learn_idle_timeout ? idle_estimate_timeout(&route->estimate, pool->now)
                                            : NEVER;
}

static struct ending conn_ending(const struct pool *pool, const struct pool_conn *conn)
{
    const struct pool_route *route = conn->route;
    struct ending ending = {NEVER, CLOSE_NONE};
    if (route->limits.ttl != NEVER)
        end_by(&ending, conn->born + route->limits.ttl - route->limits.ttl / 1000 * conn->jitter,
               CLOSE_TTL);
    if (conn->leases > 0)
        return ending;
    end_by(&ending, conn->idle_since + route->limits.idle_timeout, CLOSE_IDLE);
    duration_t hinted = conn->requests > 0 ? conn->hinted_age : route->hinted_age;
    end_by(&ending, conn->idle_since + hinted, CLOSE_KEEP_ALIVE_HINT);
    duration_t learned = learned_timeout(pool, route);
    if (conn->state != CONN_WATCHED)
        end_by(&ending, conn->idle_since + idle_safe_age(learned, route->round_trip),
               CLOSE_LEARNED_IDLE);
    else
        end_by(&ending, conn->idle_since + (learned == NEVER ? 0 : learned * WITNESS_PATIENCE),
               CLOSE_LEARNED_IDLE);
    return ending;
}

static void end_watch(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    duration_t age = reason == CLOSE_IDLE ? NEVER : pool->now - conn->idle_since;
    idle_estimate_survived(&conn->route->estimate, pool->now, age);
    pool_conn_retire(pool, conn, CLOSE_LEARNED_IDLE);
}

/* When to look at it next. For min_idle that is ahead of its end, in time to replace it. */
static mono_t next_look(struct pool *pool, struct pool_conn *conn, struct ending ending)
{
    struct pool_route *route = conn->route;
    mono_t end = ending.at;
    bool warm = conn->state == CONN_IDLE || conn->state == CONN_SHARED;
    if (!warm || route->limits.min_idle == 0 || conn->expiring || end == NEVER)
        return end;
    mono_t start = ending.reason == CLOSE_TTL ? conn->born : conn->idle_since;
    mono_t replace_at = end - MIN((end - start) / 4, LONGEST_REPLACEMENT_LEAD);
    if (pool->now < replace_at)
        return replace_at;
    conn->expiring = true;
    route->expiring++;
    route->warm_backoff = 0;
    route_touch(pool, route);
    return end;
}

bool conn_check_age(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    if (conn->state == CONN_DIALING || conn->state == CONN_VALIDATING || conn->retiring)
        return !conn->retiring;
    struct ending ending = conn_ending(pool, conn);
    if (pool->now < ending.at) {
        timer_set_by(&pool->conn_timers, &conn->timer, next_look(pool, conn, ending));
        return true;
    }
    if (conn->state == CONN_WATCHED) {
        end_watch(pool, conn, ending.reason);
    } else if (ending.reason == CLOSE_LEARNED_IDLE && !route->witness &&
               idle_estimate_wants_witness(&route->estimate)) {
        set_state(pool, conn, CONN_WATCHED);
        timer_set_by(&pool->conn_timers, &conn->timer, conn_ending(pool, conn).at);
    } else {
        pool_conn_retire(pool, conn, ending.reason);
    }
    return false;
}

bool conn_check_suspicion(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    duration_t age = pool->now - conn->idle_since;
    duration_t suspected = idle_estimate_suspicion(&route->estimate, pool->now);
    if (!route->limits.learn_idle_timeout || age < idle_safe_age(suspected, route->round_trip))
        return true;
    if (route->estimate.announced)
        idle_estimate_survived(&route->estimate, pool->now, age);
    pool_conn_retire(pool, conn, CLOSE_LEARNED_IDLE);
    return false;
}

void pool_conn_hint(struct pool_conn *conn, duration_t timeout)
{
    conn->hinted_age = idle_safe_age(timeout, 0);
}

static void check_idle_conns_at(struct pool *pool, struct pool_route *route, mono_t when)
{
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &route->idle, state_link)
        timer_set_by(&pool->conn_timers, &conn->timer, when);
}

void conn_share_hint(struct pool *pool, const struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    /* Without min_idle, unused connections are rare, and a check at the next lease is enough. */
    if (conn->hinted_age < route->hinted_age && route->limits.min_idle > 0)
        check_idle_conns_at(pool, route, pool->now);
    route->hinted_age = conn->hinted_age;
}

void route_back_off_warming(struct pool *pool, struct pool_route *route)
{
    if (pool->now < route->warm_after)
        return;
    route->warm_backoff = MIN(MAX(2 * route->warm_backoff, FIRST_BACKOFF), LONGEST_BACKOFF);
    route->warm_after = pool->now + route->warm_backoff;
}

void pool_conn_dropped(struct pool *pool, mono_t now, struct pool_conn *conn, duration_t age,
                       enum close_reason reason)
{
    struct pool_route *route = conn->route;
    duration_t believed = route->estimate.timeout;
    pool->now = now;
    if (conn->requests == 0 && now - conn->born < DIED_YOUNG)
        route_back_off_warming(pool, route);
    if (conn->state == CONN_WATCHED) {
        idle_estimate_witnessed(&route->estimate, now, age);
        reason = CLOSE_LEARNED_IDLE;
    } else if (route->limits.learn_idle_timeout && reason != CLOSE_ERROR) {
        idle_estimate_closed(&route->estimate, now, age, conn->leases == 0);
    }
    pool_conn_retire(pool, conn, reason);
    /* Not at once: the next few closes may show this one to have been a restart. */
    if (route->estimate.timeout != believed)
        check_idle_conns_at(pool, route, now + 50 * MILLISECOND);
}

/* Dialling */

void pool_conn_add(struct pool *pool, struct pool_conn *conn, const struct pool_action *dial)
{
    struct pool_route *route = dial->route;
    *conn = (struct pool_conn){
        .route = route,
        .state = CONN_DIALING,
        .born = pool->now,
        .hinted_age = NEVER,
        .jitter = (unsigned)rand_r(&pool->random) % (MOST_JITTER + 1),
        .dedicated = dial->lease != NULL,
        .spare = !dial->lease && route->waiting == 0,
        .dialed_for = dial->lease,
    };
    if (dial->lease)
        dial->lease->conn = conn;
    if (conn->spare)
        TAILQ_INSERT_HEAD(&pool->idle, conn, idle_link);
    TAILQ_INSERT_TAIL(&route->conns, conn, route_link);
    route->last_dial = pool->now;
    route->in_state[CONN_DIALING]++;
    route->dedicated_dials += conn->dedicated;
    route->size++;
    route->peak_size = MAX(route->peak_size, route->size);
    pool->size++;
}

/* A connection that has just proved itself goes straight to a waiter, whatever its age. */
static void offer(struct pool *pool, struct pool_conn *conn, struct lease *lease, bool reused)
{
    if (lease)
        lease_grant(pool, lease, conn, reused);
    else
        settle(pool, conn);
}

void pool_conn_ready(struct pool *pool, mono_t now, struct pool_conn *conn, unsigned capacity)
{
    assert(conn->state == CONN_DIALING && capacity > 0);
    struct lease *lease = conn->dialed_for ? conn->dialed_for : TAILQ_FIRST(&conn->route->waiters);
    pool->now = conn->born = conn->idle_since = now;
    conn->dialed_for = NULL;
    conn->capacity = capacity;
    conn->route->failed_dials = 0;
    offer(pool, conn, lease, false);
}

void pool_conn_failed(struct pool *pool, mono_t now, struct pool_conn *conn)
{
    assert(conn->state == CONN_DIALING);
    struct pool_route *route = conn->route;
    bool dedicated = conn->dedicated;
    pool->now = now;
    route->failed_dials++;
    route_back_off_warming(pool, route);
    idle_estimate_outage(&route->estimate, now);
    if (conn->dialed_for)
        lease_reject(pool, conn->dialed_for, REJECT_DIAL_FAILED);
    pool_conn_retire(pool, conn, CLOSE_ERROR);
    route_reject_for_dial(pool, route, now - conn->born, dedicated);
    route_spare_dials(pool, route);
}

/* Leases */

void conn_take_lease(struct pool *pool, struct pool_conn *conn)
{
    const struct pool_limits *limits = &conn->route->limits;
    conn->leases++;
    conn->route->leases++;
    if (++conn->requests >= limits->max_requests)
        conn->retiring = CLOSE_MAX_REQUESTS;
    settle(pool, conn);
}

static bool needs_slot_for_fresh(const struct pool *pool, const struct pool_route *route)
{
    return route->fresh_waiting > 0 &&
           (route->size >= route->limits.max_per_route || pool->size >= pool->max_total);
}

static bool must_make_room(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    bool over_limit = route->size > route->limits.max_per_route || pool->size > pool->max_total;
    if (conn->leases == 0)
        return over_limit || route_should_yield(pool, route);
    /* Under steady traffic a shared connection is never free, so one at a time is wound down. */
    bool slot_wanted = !TAILQ_EMPTY(&pool->shut_out) || needs_slot_for_fresh(pool, route);
    if (pool->yielding || !(over_limit || slot_wanted))
        return false;
    pool->yielding = conn;
    return true;
}

void conn_drop_lease(struct pool *pool, struct pool_conn *conn)
{
    conn->leases--;
    conn->route->leases--;
    conn->idle_since = pool->now;
    if (!conn->retiring && must_make_room(pool, conn))
        conn->retiring = CLOSE_EVICTED;
    settle(pool, conn);
}

void pool_conn_set_capacity(struct pool *pool, struct pool_conn *conn, unsigned capacity)
{
    assert(capacity > 0);
    conn->capacity = capacity;
    if (conn->leases > 0)
        settle(pool, conn);
}

/* Validation */

void conn_start_validation(struct pool *pool, struct pool_conn *conn)
{
    set_state(pool, conn, CONN_VALIDATING);
}

void pool_conn_validated(struct pool *pool, mono_t now, struct pool_conn *conn, bool by_round_trip)
{
    assert(conn->state == CONN_VALIDATING);
    pool->now = now;
    if (by_round_trip) {
        idle_estimate_survived(&conn->route->estimate, now, now - conn->idle_since);
        conn->idle_since = now;
    }
    offer(pool, conn, TAILQ_FIRST(&conn->route->waiters), true);
}

void pool_conn_set_doubt(struct pool *pool, struct pool_conn *conn, bool in_doubt)
{
    conn->in_doubt = in_doubt;
    route_touch(pool, conn->route);
}

void pool_conn_spent(struct pool *pool, struct pool_conn *conn, enum close_reason reason)
{
    pool_conn_retire(pool, conn, reason);
    if (conn->capacity == 1 && !TAILQ_EMPTY(&conn->route->waiters))
        lease_need_fresh(TAILQ_FIRST(&conn->route->waiters));
}

void pool_conn_unresponsive(struct pool *pool, struct pool_conn *conn)
{
    struct pool_route *route = conn->route;
    /* Waiters who would have shared it share its replacement, and wait on no other sibling. */
    bool shared = conn->capacity > 1;
    pool_conn_spent(pool, conn, CLOSE_VALIDATION_FAILED);
    for (struct pool_conn *sibling; (sibling = TAILQ_FIRST(&route->idle)) &&
                                    (shared || sibling->idle_since <= conn->idle_since);)
        pool_conn_retire(pool, sibling, CLOSE_VALIDATION_FAILED);
}
