/* The rig's invariants, under seeded random operations. */
#include "pool_rig.h"

static unsigned roll(unsigned *seed, unsigned sides)
{
    return (unsigned)rand_r(seed) % sides;
}

static struct pool_limits random_limits(unsigned *seed)
{
    return (struct pool_limits){
        .max_per_route = 1 + roll(seed, 6),
        .max_pending = roll(seed, 12),
        .max_connecting = 1 + roll(seed, 4),
        .max_requests = roll(seed, 2) ? UNLIMITED : 1 + roll(seed, 5),
        .min_idle = roll(seed, 2),
        .lease_timeout = (1 + roll(seed, 9)) * SECOND,
        .ttl = roll(seed, 20) * SECOND,
        .idle_timeout = (1 + roll(seed, 5)) * SECOND,
        .validate_after_inactivity = roll(seed, 3) * SECOND,
        .learn_idle_timeout = true,
        .reuse_order = roll(seed, 2) ? REUSE_LIFO : REUSE_FIFO,
    };
}

static void disturb_a_connection(struct rig *rig, unsigned *seed)
{
    size_t route = roll(seed, RIG_ROUTES);
    enum conn_state state = roll(seed, 2) ? CONN_DIALING : roll(seed, CONN_CLOSING);
    struct pool_conn *conn = TAILQ_FIRST(&rig->routes[route].in_state[state]);
    bool goes_well = roll(seed, 5) > 0;
    if (!conn)
        return;
    if (roll(seed, 20) == 0)
        pool_conn_retire(&rig->pool, conn, CLOSE_DRAINED);
    else if (pool_conn_is_dialing(conn) && goes_well)
        pool_conn_ready(&rig->pool, rig->now, conn, route == 0 ? 3 : 1);
    else if (pool_conn_is_dialing(conn))
        pool_conn_failed(&rig->pool, rig->now, conn);
    else if (conn->state == CONN_VALIDATING && goes_well)
        pool_conn_validated(&rig->pool, rig->now, conn, true);
    else if (conn->state == CONN_VALIDATING)
        pool_conn_unresponsive(&rig->pool, conn);
    else if (route == 0 && roll(seed, 4) == 0)
        pool_conn_validating(&rig->pool, conn);
    else if (!goes_well)
        pool_conn_dropped(&rig->pool, rig->now, conn, rig->now - conn->idle_since,
                          CLOSE_UPSTREAM_CLOSED);
}

static void random_operation(struct rig *rig, unsigned *seed, size_t leases)
{
    unsigned kind = roll(seed, 1000);
    struct lease *lease = &rig->leases[roll(seed, (unsigned)leases)];
    struct pool_route *route = &rig->routes[roll(seed, RIG_ROUTES)];
    if (kind < 450) {
        disturb_a_connection(rig, seed);
    } else if (kind < 900 && lease->state != LEASE_NONE) {
        pool_release(&rig->pool, rig->now, lease);
    } else if (kind < 900) {
        pool_request(
            &rig->pool, rig->now, lease, route,
            (struct lease_options){.fresh = roll(seed, 10) == 0, .no_replay = roll(seed, 2)});
    } else if (kind < 999) {
        rig_settle(rig);
        rig_wait(rig, roll(seed, 900) * MILLISECOND);
    } else {
        struct pool_limits limits = random_limits(seed);
        pool_route_set_limits(&rig->pool, route, &limits);
        pool_set_max_total(&rig->pool, 1 + roll(seed, 12));
        rig->limits_were_lowered = true;
    }
}

static void invariants_hold_under_random_operations(void **state)
{
    for (unsigned run = 1; run <= 150; run++) {
        unsigned seed = run;
        rig_setup(state);
        struct rig *rig = *state;
        rig->limits = random_limits(&seed);
        rig_configure(rig, 1 + roll(&seed, 12));
        pool_route_set_dial_capacity(&rig->pool, &rig->routes[0], 3);
        pool_route_keep_warm(&rig->pool, &rig->routes[0], true);
        pool_route_keep_warm(&rig->pool, &rig->routes[1], true);
        size_t leases = 1 + roll(&seed, RIG_LEASES);
        for (int step = 0; step < 1500; step++) {
            random_operation(rig, &seed, leases);
            /* Several things may happen in one turn of the loop. */
            if (roll(&seed, 3) > 0)
                rig_settle(rig);
        }
        rig_teardown(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(invariants_hold_under_random_operations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
