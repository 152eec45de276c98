/* A route's waiters, and what is done for them: grant, validate, dial or reject. */
#include <assert.h>

#include "pool/internal.h"

#define OUTAGE_AFTER_FAILURES 3
#define SLOW_FAILURE (100 * MILLISECOND)
#define HANGING_AFTER SECOND
#define LONG_WAIT SECOND
/* A lease shorter than this is back before its replacement would be. */
#define TOP_UP_DELAY (100 * MILLISECOND)
#define TOP_UP_RETRY SECOND

/* Leases */

static void leave_queue(struct pool *pool, struct lease *lease)
{
    struct pool_route *route = lease->route;
    if (lease->state == LEASE_WAITING) {
        TAILQ_REMOVE(&route->waiters, lease, link);
        route->waiting--;
    } else if (lease->state == LEASE_WAITING_FOR_DIAL) {
        TAILQ_REMOVE(&route->fresh_waiters, lease, link);
        route->fresh_waiting--;
    } else if (lease->state == LEASE_DIALING) {
        lease->conn->dialed_for = NULL;
        lease->conn = NULL;
    } else if (lease->state == LEASE_ANSWERED) {
        TAILQ_REMOVE(&pool->answered, lease, link);
    }
    lease->state = LEASE_NONE;
}

static void answer(struct pool *pool, struct lease *lease)
{
    leave_queue(pool, lease);
    lease->state = LEASE_ANSWERED;
    TAILQ_INSERT_TAIL(&pool->answered, lease, link);
}

void lease_grant(struct pool *pool, struct lease *lease, struct pool_conn *conn, bool reused)
{
    answer(pool, lease);
    lease->conn = conn;
    lease->reused = reused;
    lease->conn_idled = conn->leases == 0 ? pool->now - conn->idle_since : 0;
    conn_take_lease(pool, conn);
}

void lease_reject(struct pool *pool, struct lease *lease, enum rejection rejection)
{
    answer(pool, lease);
    lease->rejection = rejection;
}

void lease_need_fresh(struct lease *lease)
{
    leave_queue(NULL, lease);
    lease->state = LEASE_WAITING_FOR_DIAL;
    TAILQ_INSERT_TAIL(&lease->route->fresh_waiters, lease, link);
    lease->route->fresh_waiting++;
}

static void join_queue(struct lease *lease, bool again)
{
    struct pool_route *route = lease->route;
    struct lease *later = again ? TAILQ_FIRST(&route->waiters) : NULL;
    while (later && later->since < lease->since)
        later = TAILQ_NEXT(later, link);
    if (later)
        TAILQ_INSERT_BEFORE(later, lease, link);
    else
        TAILQ_INSERT_TAIL(&route->waiters, lease, link);
    lease->state = LEASE_WAITING;
    route->waiting++;
}

/* Dials left hanging from an outage would fail a request that came after its end. */
static bool has_hanging_dials(const struct pool *pool, const struct pool_route *route)
{
    unsigned dials = route->in_state[CONN_DIALING];
    if (dials == 0 || route->waiting > 0)
        return false;
    return route->failed_dials > 0 ||
           (dials == route->size && pool->now - route->last_dial >= HANGING_AFTER);
}

static void abandon_hanging_dials(struct pool *pool, struct pool_route *route)
{
    for (struct pool_conn *next, *conn = TAILQ_FIRST(&route->conns); conn; conn = next) {
        next = TAILQ_NEXT(conn, route_link);
        if (conn->state == CONN_DIALING && !conn->dedicated)
            pool_conn_retire(pool, conn, CLOSE_ERROR);
    }
    route->failed_dials = 0;
}

void pool_request(struct pool *pool, mono_t now, struct lease *lease, struct pool_route *route,
                  struct lease_options options)
{
    assert(lease->state == LEASE_NONE);
    pool->now = now;
    if (has_hanging_dials(pool, route))
        abandon_hanging_dials(pool, route);
    *lease = (struct lease){.route = route,
                            .since = options.again && !options.fresh ? lease->since : now,
                            .cautious = options.cautious};
    if (options.fresh)
        lease_need_fresh(lease);
    else
        join_queue(lease, options.again);
    route_touch(pool, route);
}

void pool_release(struct pool *pool, mono_t now, struct lease *lease)
{
    if (lease->state == LEASE_NONE)
        return;
    struct pool_route *route = lease->route;
    bool was_used = lease->state == LEASE_HELD;
    pool->now = now;
    leave_queue(pool, lease);
    route_touch(pool, route);
    struct pool_conn *conn = lease->conn;
    lease->conn = NULL;
    if (!conn) {
        route_spare_dials(pool, route);
        return;
    }
    if (was_used && !conn->retiring) {
        route->failed_dials = 0;
        route->warm_backoff = route->warm_after = 0;
        idle_estimate_survived(&route->estimate, now, lease->conn_idled);
        conn_share_hint(pool, conn);
    }
    conn_drop_lease(pool, conn);
}

/* Who is waiting for what */

static uint64_t served_per_conn(const struct pool_route *route)
{
    return route->limits.ttl == 0 ? 1 : MIN(route->dial_capacity, route->limits.max_requests);
}

static unsigned general_dials(const struct pool_route *route)
{
    return route->in_state[CONN_DIALING] - route->dedicated_dials;
}

/* The waiters left over once `conns` more connections have taken their fill. */
static unsigned waiters_beyond(const struct pool_route *route, unsigned conns)
{
    return route->waiting - (unsigned)MIN(route->waiting, conns * served_per_conn(route));
}

static unsigned uncovered_waiters(const struct pool_route *route)
{
    return waiters_beyond(route, route->in_state[CONN_VALIDATING] + general_dials(route));
}

static unsigned dials_awaited(const struct pool_route *route)
{
    uint64_t each = served_per_conn(route);
    uint64_t wanted = (waiters_beyond(route, route->in_state[CONN_VALIDATING]) + each - 1) / each;
    return (unsigned)MIN(wanted, general_dials(route));
}

struct pool_gauges pool_route_gauges(const struct pool_route *route)
{
    const unsigned *count = route->in_state;
    return (struct pool_gauges){
        .leased = count[CONN_BUSY] + count[CONN_SHARED] + count[CONN_VALIDATING] +
                  route->dedicated_dials + dials_awaited(route),
        .available = count[CONN_IDLE],
        .pending = uncovered_waiters(route) + route->fresh_waiting,
    };
}

/* Sharing max_total */

void route_unblock(struct pool_route *route)
{
    if (route->blocked_in)
        TAILQ_REMOVE(route->blocked_in, route, blocked_link);
    route->blocked_in = NULL;
}

static void block(struct pool *pool, struct pool_route *route)
{
    struct route_list *list = route->size == 0 ? &pool->shut_out : &pool->held_back;
    if (route->blocked_in == list)
        return;
    route_unblock(route);
    route->blocked_in = list;
    TAILQ_INSERT_TAIL(list, route, blocked_link);
}

static mono_t waiting_since(const struct pool_route *route)
{
    const struct lease *fresh = TAILQ_FIRST(&route->fresh_waiters);
    const struct lease *other = TAILQ_FIRST(&route->waiters);
    return MIN(fresh ? fresh->since : NEVER, other ? other->since : NEVER);
}

bool route_should_yield(struct pool *pool, const struct pool_route *route)
{
    if (pool->size < pool->max_total)
        return false;
    if (!TAILQ_EMPTY(&pool->shut_out))
        return true;
    struct pool_route *other = TAILQ_FIRST(&pool->held_back);
    if (!other || route->waiting == 0)
        return false;
    /* Each move costs a handshake, so equal shares stay put unless one of them is stuck. */
    mono_t since = waiting_since(other);
    if (other->size + 1 < route->size ||
        (since < waiting_since(route) && pool->now - since >= LONG_WAIT))
        return true;
    route_unblock(other);
    block(pool, other);
    return false;
}

/* Serving */

enum room {
    ROOM_MADE,
    ROOM_DIALS_BUSY,
    ROOM_ROUTE_FULL,
    ROOM_TOTAL_FULL,
};

/* The route's own connection that is least missed, or NULL. */
static struct pool_conn *own_evictable(const struct pool_route *route)
{
    return route->witness ? route->witness : TAILQ_FIRST(&route->idle);
}

static enum room make_room(struct pool *pool, struct pool_route *route)
{
    if (route->in_state[CONN_DIALING] >= route->limits.max_connecting &&
        route->size < route->limits.max_per_route)
        return ROOM_DIALS_BUSY;
    while (route->size >= route->limits.max_per_route) {
        if (!own_evictable(route) || route->in_state[CONN_DIALING] >= route->limits.max_connecting)
            return ROOM_ROUTE_FULL;
        conn_evict(pool, own_evictable(route));
    }
    while (pool->size >= pool->max_total) {
        if (!pool_evictable(pool))
            return ROOM_TOTAL_FULL;
        conn_evict(pool, pool_evictable(pool));
    }
    return ROOM_MADE;
}

static struct pool_conn *best_candidate(const struct pool_route *route)
{
    if (!TAILQ_EMPTY(&route->shared))
        return TAILQ_FIRST(&route->shared);
    return route->limits.reuse_order == REUSE_FIFO ? TAILQ_FIRST(&route->idle)
                                                   : TAILQ_LAST(&route->idle, conn_list);
}

/* Grants what it can. Returns a connection that must be validated first, if it meets one. */
static struct pool_conn *grant_ready_conns(struct pool *pool, struct pool_route *route)
{
    struct lease *lease;
    struct pool_conn *conn;
    while ((lease = TAILQ_FIRST(&route->waiters)) && (conn = best_candidate(route))) {
        bool idle = conn->state == CONN_IDLE;
        if (!conn_check_age(pool, conn) ||
            (idle && lease->cautious && !conn_check_suspicion(pool, conn)))
            continue;
        if (idle && (conn->in_doubt ||
                     pool->now - conn->idle_since >= route->limits.validate_after_inactivity))
            return waiters_beyond(route, route->in_state[CONN_VALIDATING]) > 0 ? conn : NULL;
        lease_grant(pool, lease, conn, true);
    }
    return NULL;
}

static void count_newly_held_back(struct pool_route *route, enum room room)
{
    if (room != ROOM_ROUTE_FULL && room != ROOM_TOTAL_FULL)
        return;
    struct lease *lease = TAILQ_LAST(&route->waiters, lease_list);
    for (unsigned left = uncovered_waiters(route); left > 0 && !lease->counted; left--) {
        lease->counted = true;
        *(room == ROOM_ROUTE_FULL ? &route->queued_at_route_max : &route->queued_at_total_max) += 1;
        lease = TAILQ_PREV(lease, lease_list, link);
    }
}

/* Rejects from `first` on while their time is up. Returns when the next one's will be. */
static mono_t time_out_from(struct pool *pool, struct lease *first, duration_t timeout)
{
    while (first && first->since + timeout <= pool->now) {
        struct lease *next = TAILQ_NEXT(first, link);
        lease_reject(pool, first, REJECT_TIMEOUT);
        first = next;
    }
    return first ? first->since + timeout : NEVER;
}

/* A waiter whose connection is on its way answers to connect_timeout instead. */
static mono_t time_out_waiters(struct pool *pool, struct pool_route *route)
{
    duration_t timeout = route->limits.lease_timeout;
    mono_t next = time_out_from(pool, TAILQ_FIRST(&route->fresh_waiters), timeout);
    unsigned uncovered = uncovered_waiters(route);
    if (uncovered == 0)
        return next;
    struct lease *lease = TAILQ_FIRST(&route->waiters);
    if (lease->since + timeout <= pool->now) {
        for (unsigned covered = route->waiting - uncovered; covered > 0; covered--)
            lease = TAILQ_NEXT(lease, link);
    }
    mono_t next_other = time_out_from(pool, lease, timeout);
    return MIN(next, next_other);
}

/* Quick failures can be counted out. Slow ones get a single round of as many dials as may run. */
static bool is_outage(const struct pool *pool, const struct pool_route *route, duration_t duration)
{
    const struct pool_limits *limits = &route->limits;
    unsigned at_once = MIN(MIN(limits->max_connecting, limits->max_per_route), pool->max_total);
    return route->failed_dials >= OUTAGE_AFTER_FAILURES ||
           (duration >= SLOW_FAILURE && route->failed_dials >= at_once);
}

/* A dial mostly older than a request says little of the upstream since it came. */
static void reject_oldest(struct pool *pool, struct lease_list *waiters, uint64_t count,
                          duration_t duration)
{
    for (; count > 0 && pool->now - TAILQ_FIRST(waiters)->since >= duration / 2; count--)
        lease_reject(pool, TAILQ_FIRST(waiters), REJECT_DIAL_FAILED);
}

void route_reject_for_dial(struct pool *pool, struct pool_route *route, duration_t duration,
                           bool dedicated)
{
    /* In an outage one failure answers for all, or each would wait out a timeout in turn. */
    if (is_outage(pool, route, duration)) {
        reject_oldest(pool, &route->fresh_waiters, route->fresh_waiting, duration);
        reject_oldest(pool, &route->waiters, route->waiting, duration);
    } else if (!dedicated) {
        reject_oldest(pool, &route->waiters, MIN(uncovered_waiters(route), served_per_conn(route)),
                      duration);
    }
}

/* When to dial for min_idle: now, later or NEVER. */
static mono_t top_up_time(struct pool *pool, struct pool_route *route)
{
    const struct pool_limits *limits = &route->limits;
    if (!route->keep_warm || limits->min_idle == 0 || limits->ttl == 0)
        return NEVER;
    unsigned warm = route->in_state[CONN_IDLE] + route->in_state[CONN_SHARED] - route->expiring +
                    general_dials(route) - dials_awaited(route);
    if (warm >= limits->min_idle)
        route->short_since = 0;
    else if (!route->short_since)
        route->short_since = pool->now;
    if (!route->short_since || route->waiting + route->fresh_waiting > 0 ||
        route->size >= limits->max_per_route ||
        route->in_state[CONN_DIALING] >= (route->failed_dials ? 1 : limits->max_connecting))
        return NEVER;
    if (pool->size >= pool->max_total)
        return pool->now + TOP_UP_RETRY;
    return MAX(route->warm_after, route->short_since + (route->leases ? TOP_UP_DELAY : 0));
}

static bool dial(struct pool_route *route, struct lease *dedicated_to, struct pool_action *action)
{
    route_unblock(route);
    if (dedicated_to) {
        leave_queue(NULL, dedicated_to);
        dedicated_to->state = LEASE_DIALING;
    }
    *action = (struct pool_action){.verb = POOL_DIAL, .route = route, .lease = dedicated_to};
    return true;
}

bool route_next_action(struct pool *pool, struct pool_route *route, struct pool_action *action)
{
    while (route->size > route->limits.max_per_route && own_evictable(route))
        conn_evict(pool, own_evictable(route));

    enum room room = ROOM_MADE;
    if (route->fresh_waiting > 0 && (room = make_room(pool, route)) == ROOM_MADE)
        return dial(route, TAILQ_FIRST(&route->fresh_waiters), action);

    struct pool_conn *doubtful = grant_ready_conns(pool, route);
    if (doubtful) {
        conn_start_validation(pool, doubtful);
        *action = (struct pool_action){.verb = POOL_VALIDATE, .route = route, .conn = doubtful};
        return true;
    }
    if (uncovered_waiters(route) > 0 && (room = make_room(pool, route)) == ROOM_MADE)
        return dial(route, NULL, action);

    count_newly_held_back(route, room);
    while (uncovered_waiters(route) > route->limits.max_pending)
        lease_reject(pool, TAILQ_LAST(&route->waiters, lease_list), REJECT_QUEUE_FULL);
    timer_set_by(&pool->route_timers, &route->timer, time_out_waiters(pool, route));
    if (room == ROOM_TOTAL_FULL && pool_route_gauges(route).pending > 0)
        block(pool, route);
    else
        route_unblock(route);

    mono_t top_up = top_up_time(pool, route);
    if (top_up <= pool->now)
        return dial(route, NULL, action);
    timer_set_by(&pool->route_timers, &route->timer, top_up);
    return false;
}
