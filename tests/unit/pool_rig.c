#include "pool_rig.h"

#include "pool/core.h"

static void ignore_wake(struct pool *pool)
{
    (void)pool;
}

int rig_setup(void **state)
{
    struct rig *rig = *state = xcalloc(1, sizeof(*rig));
    rig->now = HOUR;
    rig->limits = (struct pool_limits){.max_per_route = 8,
                                       .max_pending = UNLIMITED,
                                       .max_connecting = UNLIMITED,
                                       .max_requests = UNLIMITED,
                                       .lease_timeout = MINUTE,
                                       .ttl = NEVER,
                                       .idle_timeout = NEVER,
                                       .validate_after_inactivity = NEVER,
                                       .learn_idle_timeout = true};
    pool_init(&rig->pool, UNLIMITED, 1, ignore_wake);
    for (size_t i = 0; i < RIG_ROUTES; i++) {
        pool_route_init(&rig->routes[i], &rig->limits);
        rig->kinds[i] = KIND_HTTP1;
    }
    return 0;
}

int rig_teardown(void **state)
{
    struct rig *rig = *state;
    for (size_t i = 0; i < RIG_LEASES; i++)
        rig_release(rig, &rig->leases[i]);
    for (size_t i = 0; i < RIG_ROUTES; i++) {
        pool_route_keep_warm(&rig->pool, &rig->routes[i], false, KIND_HTTP1);
        while (!TAILQ_EMPTY(&rig->routes[i].conns))
            pool_conn_retire(&rig->pool, TAILQ_FIRST(&rig->routes[i].conns), CLOSE_DRAINED);
    }
    rig_settle(rig);
    for (size_t i = 0; i < RIG_ROUTES; i++)
        pool_route_destroy(&rig->pool, &rig->routes[i]);
    assert_int_equal(pool_deadline(&rig->pool), NEVER);
    pool_destroy(&rig->pool);
    free(rig);
    return 0;
}

void rig_multiplex(struct rig *rig, size_t route, unsigned capacity)
{
    rig->kinds[route] = KIND_HTTP2;
    pool_route_set_dial_capacity(&rig->routes[route], capacity);
}

void rig_configure(struct rig *rig, unsigned max_total)
{
    rig->limits_were_lowered = rig->pool.size > 0;
    pool_set_max_total(&rig->pool, max_total);
    for (size_t i = 0; i < RIG_ROUTES; i++)
        pool_route_set_limits(&rig->pool, &rig->routes[i], &rig->limits);
    rig_settle(rig);
}

/* Invariants */

static void check_conn(const struct rig *rig, const struct pool_conn *conn)
{
    unsigned holders = 0;
    for (size_t i = 0; i < RIG_LEASES; i++)
        holders += rig->leases[i].state == LEASE_HELD && rig->leases[i].conn == conn;
    assert_int_equal(holders, conn->leases);
    assert_true(holders <= conn->capacity);
    bool unused = pool_conn_is_dialing(conn) || pool_conn_is_idle(conn);
    assert_true(conn->state == CONN_VALIDATING || unused == (holders == 0));
    assert_true(!conn->retiring || conn->state == CONN_BUSY);
    assert_true(conn->state == CONN_VALIDATING ||
                (conn->waiting > 0) == (conn->state == CONN_DIALING));
    assert_true(conn->alone <= conn->leases + conn->waiting);
    if (!pool_conn_is_idle(conn))
        return;
    assert_true(rig->now - conn->idle_since < conn->route->limits.idle_timeout);
    assert_true(rig->now - conn->born < conn->route->limits.ttl);
}

/* Nobody waits while something could be done for them. */
static void check_progress(const struct rig *rig, const struct pool_route *route)
{
    if (route->pending_count == 0)
        return;
    bool route_is_full = route->size >= route->limits.max_per_route;
    bool dials_are_busy = route_dialing(route) >= route->limits.max_connecting;
    assert_true(route_is_full || pool_is_full(&rig->pool) || dials_are_busy);
    assert_true(dials_are_busy || !route_least_needed(route));
    assert_true(route_is_full || dials_are_busy || TAILQ_EMPTY(&rig->pool.evictable));
    assert_true(pool_deadline(&rig->pool) < NEVER);
}

static void check_invariants(const struct rig *rig)
{
    unsigned total = 0, pending = 0;
    for (const struct pool_route *route = rig->routes; route < rig->routes + RIG_ROUTES; route++) {
        unsigned count[CONN_STATES] = {0};
        const struct pool_conn *conn;
        TAILQ_FOREACH (conn, &route->conns, route_link) {
            count[conn->state]++;
            total++;
            check_conn(rig, conn);
        }
        assert_memory_equal(count, route->count, sizeof(count));
        assert_true(rig->limits_were_lowered || route->size <= route->limits.max_per_route);
        assert_true(route->pending_count <= route->limits.max_pending);
        check_progress(rig, route);
        pending += route->pending_count;
    }
    assert_int_equal(total, rig->pool.size);
    assert_int_equal(pending, rig->pool.gauges.pending);
    assert_true(rig->limits_were_lowered || total <= rig->pool.max_total);
    assert_true(pool_deadline(&rig->pool) > rig->now);
}

/* Time */

void rig_settle(struct rig *rig)
{
    struct pool_action action;
    for (unsigned actions = 0; pool_next(&rig->pool, rig->now, &action); actions++) {
        assert_true(actions < 10000);
        if (action.verb == POOL_DIAL) {
            assert_true(route_dialing(action.route) < action.route->limits.max_connecting);
            pool_conn_add(&rig->pool, xcalloc(1, sizeof(struct rig_conn)), &action);
            rig->dials++;
        } else if (action.verb == POOL_CLOSE) {
            assert_int_equal(action.conn->leases, 0);
            assert_int_not_equal(action.conn->retiring, CLOSE_NONE);
            rig->closed[action.conn->retiring]++;
            free(action.conn);
        } else if (action.verb == POOL_GRANT) {
            assert_ptr_equal(action.conn->route, action.lease->route);
        }
    }
    check_invariants(rig);
}

void rig_wait(struct rig *rig, duration_t duration)
{
    for (mono_t end = rig->now + duration; rig->now < end; rig_settle(rig))
        rig->now = MIN(end, pool_deadline(&rig->pool));
}

/* Requests */

struct lease *rig_ask_with(struct rig *rig, size_t route, struct needs options)
{
    struct lease *lease = &rig->leases[rig->requests++ % RIG_LEASES];
    while (lease->state != LEASE_NONE)
        lease = &rig->leases[rig->requests++ % RIG_LEASES];
    options.kind = options.kind ? options.kind : rig->kinds[route];
    pool_request(&rig->pool, rig->now, lease, &rig->routes[route], options, rig->now, NULL);
    rig_settle(rig);
    return lease;
}

struct lease *rig_ask(struct rig *rig, size_t route)
{
    return rig_ask_with(rig, route, (struct needs){0});
}

struct lease *rig_ask_fresh(struct rig *rig, size_t route)
{
    return rig_ask_with(rig, route, (struct needs){.fresh = true});
}

struct lease *rig_hold(struct rig *rig, size_t route, unsigned capacity)
{
    if (capacity > 1)
        rig_multiplex(rig, route, capacity);
    struct lease *lease = rig_ask(rig, route);
    rig_connect(rig, route, capacity);
    assert_held(lease);
    return lease;
}

void rig_end(struct rig *rig, struct lease *lease, struct lease_end end)
{
    pool_release(&rig->pool, rig->now, lease, end);
    rig_settle(rig);
}

void rig_release(struct rig *rig, struct lease *lease)
{
    enum outcome outcome = lease->state == LEASE_HELD ? OUTCOME_ANSWERED : OUTCOME_UNUSED;
    rig_end(rig, lease, (struct lease_end){.outcome = outcome});
}

unsigned rig_waiters(const struct rig *rig, size_t route)
{
    unsigned count = 0;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &rig->routes[route].queue, queue_link)
        count++;
    return count;
}

struct pool_conn *rig_idle(struct rig *rig, size_t route, unsigned capacity)
{
    if (capacity > 1)
        rig_multiplex(rig, route, capacity);
    struct lease *lease = rig_ask_fresh(rig, route);
    struct pool_conn *conn = lease->conn;
    rig_ready(rig, conn, capacity);
    rig_release(rig, lease);
    return conn;
}

/* The upstream */

void rig_ready(struct rig *rig, struct pool_conn *conn, unsigned capacity)
{
    pool_conn_ready(&rig->pool, rig->now, conn, capacity > 1 ? KIND_HTTP2 : KIND_HTTP1, capacity,
                    &conn->pair);
    rig_settle(rig);
}

void rig_fail(struct rig *rig, struct pool_conn *conn)
{
    pool_conn_failed(&rig->pool, rig->now, conn);
    rig_settle(rig);
}

void rig_drop(struct rig *rig, struct pool_conn *conn)
{
    pool_conn_closed(&rig->pool, rig->now, conn, CLOSE_UPSTREAM_CLOSED);
    rig_settle(rig);
}

struct pool_conn *rig_dial(struct rig *rig, size_t route)
{
    struct pool_conn *conn = TAILQ_FIRST(&rig->routes[route].conns);
    while (conn && !pool_conn_is_dialing(conn))
        conn = TAILQ_NEXT(conn, route_link);
    return conn;
}

void rig_connect(struct rig *rig, size_t route, unsigned capacity)
{
    for (struct pool_conn *conn; (conn = rig_dial(rig, route));)
        rig_ready(rig, conn, capacity);
}
