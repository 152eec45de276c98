#include "pool_rig.h"

#include "unit.h"

struct pool_limits rig_limits(void)
{
    return (struct pool_limits){.max_per_route = 8,
                                .max_pending = UNLIMITED,
                                .max_connecting = UNLIMITED,
                                .max_requests = UNLIMITED,
                                .lease_timeout = MINUTE,
                                .ttl = NEVER,
                                .idle_timeout = NEVER,
                                .validate_after_inactivity = NEVER,
                                .learn_idle_timeout = true};
}

/* The rig runs the pool after every event anyway. */
static void ignore_wake(struct pool *pool)
{
    (void)pool;
}

void rig_start(struct rig *rig, unsigned max_total, const struct pool_limits *limits)
{
    *rig = (struct rig){.now = HOUR};
    pool_init(&rig->pool, max_total, 1, ignore_wake);
    for (size_t i = 0; i < RIG_ROUTES; i++)
        pool_route_init(&rig->routes[i], limits);
}

static void check_conn(const struct rig *rig, const struct pool_conn *conn)
{
    unsigned holders = 0;
    for (size_t i = 0; i < RIG_LEASES; i++)
        holders += rig->leases[i].state == LEASE_HELD && rig->leases[i].conn == conn;
    assert_int_equal(holders, conn->leases);
    assert_int_equal(holders > 0, conn->state == CONN_BUSY || conn->state == CONN_SHARED);
    assert_true(holders <= conn->capacity);
    if (conn->state != CONN_IDLE)
        return;
    assert_false(conn->retiring);
    assert_true(rig->now - conn->idle_since < conn->route->limits.idle_timeout);
    assert_true(rig->now - conn->born < conn->route->limits.ttl);
}

/* Nobody waits while something could be done for them. */
static void check_progress(const struct rig *rig, const struct pool_route *route)
{
    if (pool_route_gauges(route).pending == 0)
        return;
    bool route_is_full = route->size >= route->limits.max_per_route;
    bool is_full = rig->pool.size >= rig->pool.max_total;
    bool dials_are_busy = route->in_state[CONN_DIALING] >= route->limits.max_connecting;
    assert_true(route_is_full || is_full || dials_are_busy);
    assert_true(dials_are_busy || route->in_state[CONN_IDLE] == 0);
    for (size_t i = 0; i < RIG_ROUTES && !route_is_full && !dials_are_busy; i++)
        assert_int_equal(rig->routes[i].in_state[CONN_IDLE], 0);
    assert_true(pool_deadline(&rig->pool) < NEVER);
}

static void check_invariants(const struct rig *rig)
{
    unsigned total = 0;
    for (const struct pool_route *route = rig->routes; route < rig->routes + RIG_ROUTES; route++) {
        unsigned in_state[CONN_STATES] = {0};
        const struct pool_conn *conn;
        TAILQ_FOREACH (conn, &route->conns, route_link) {
            in_state[conn->state]++;
            total++;
            check_conn(rig, conn);
        }
        assert_memory_equal(in_state, route->in_state, sizeof(in_state));
        struct pool_gauges gauges = pool_route_gauges(route);
        assert_true(gauges.leased + gauges.available <= route->size);
        assert_true(rig->limits_were_lowered || route->size <= route->limits.max_per_route);
        assert_true(gauges.pending - route->fresh_waiting <= route->limits.max_pending);
        check_progress(rig, route);
    }
    assert_int_equal(total, rig->pool.size);
    assert_true(rig->limits_were_lowered || total <= rig->pool.max_total);
    assert_true(pool_deadline(&rig->pool) > rig->now);
}

void rig_settle(struct rig *rig)
{
    struct pool_action action;
    for (unsigned actions = 0; pool_next(&rig->pool, rig->now, &action); actions++) {
        assert_true(actions < 10000);
        if (action.verb == POOL_DIAL) {
            assert_true(action.route->in_state[CONN_DIALING] < action.route->limits.max_connecting);
            pool_conn_add(&rig->pool, xmalloc(sizeof(struct pool_conn)), &action);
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

struct lease *rig_request(struct rig *rig, size_t lease, size_t route, struct lease_options options)
{
    pool_request(&rig->pool, rig->now, &rig->leases[lease], &rig->routes[route], options);
    rig_settle(rig);
    return &rig->leases[lease];
}

void rig_release(struct rig *rig, size_t lease)
{
    pool_release(&rig->pool, rig->now, &rig->leases[lease]);
    rig_settle(rig);
}

struct pool_conn *rig_find(struct rig *rig, size_t route, enum conn_state state)
{
    struct pool_conn *conn;
    TAILQ_FOREACH (conn, &rig->routes[route].conns, route_link) {
        if (conn->state == state)
            break;
    }
    return conn;
}

void rig_connect(struct rig *rig, size_t route, unsigned capacity)
{
    for (struct pool_conn *conn; (conn = rig_find(rig, route, CONN_DIALING)); rig_settle(rig))
        pool_conn_ready(&rig->pool, rig->now, conn, capacity);
}

void rig_finish(struct rig *rig)
{
    for (size_t i = 0; i < RIG_LEASES; i++)
        rig_release(rig, i);
    for (size_t i = 0; i < RIG_ROUTES; i++) {
        rig->routes[i].keep_warm = false;
        while (!TAILQ_EMPTY(&rig->routes[i].conns))
            pool_conn_retire(&rig->pool, TAILQ_FIRST(&rig->routes[i].conns), CLOSE_DRAINED);
    }
    rig_settle(rig);
    for (size_t i = 0; i < RIG_ROUTES; i++)
        pool_route_destroy(&rig->pool, &rig->routes[i]);
    assert_int_equal(rig->pool.size, 0);
    assert_int_equal(pool_deadline(&rig->pool), NEVER);
    pool_destroy(&rig->pool);
}
