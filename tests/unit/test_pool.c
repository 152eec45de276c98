/* The pool's rules, one story each, and then seeded random operations. */
#include "unit.h"

#include "pool_rig.h"

static const struct lease_options plain = {0};

/* Leases `first` to `first + count - 1` each get a connection of the route. */
static void lease_new(struct rig *rig, size_t route, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        rig_request(rig, i, route, plain);
    rig_connect(rig, route, 1);
}

static void reuse_order_picks_the_newest_or_the_oldest(void **state)
{
    (void)state;
    for (enum reuse_order order = REUSE_LIFO; order <= REUSE_FIFO; order++) {
        struct rig rig;
        struct pool_limits limits = rig_limits();
        limits.reuse_order = order;
        rig_start(&rig, 8, &limits);
        lease_new(&rig, 0, 0, 2);
        const struct pool_conn *expected = rig.leases[order == REUSE_LIFO].conn;
        rig_release(&rig, 0);
        rig_release(&rig, 1);
        assert_ptr_equal(rig_request(&rig, 2, 0, plain)->conn, expected);
        assert_true(rig.leases[2].reused);
        rig_finish(&rig);
    }
}

static void the_queue_is_fair_bounded_and_timed(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    limits.max_per_route = 1;
    limits.max_pending = 2;
    rig_start(&rig, 8, &limits);
    lease_new(&rig, 0, 0, 4);
    assert_int_equal(rig.leases[3].rejection, REJECT_QUEUE_FULL);
    rig_release(&rig, 0);
    assert_int_equal(rig.leases[1].state, LEASE_HELD);
    rig_wait(&rig, MINUTE - 1);
    assert_int_equal(rig.leases[2].state, LEASE_WAITING);
    rig_wait(&rig, 1);
    assert_int_equal(rig.leases[2].rejection, REJECT_TIMEOUT);
    rig_finish(&rig);
}

static void a_route_that_is_shut_out_gets_the_next_slot(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    rig_start(&rig, 2, &limits);
    lease_new(&rig, 0, 0, 6);
    rig_request(&rig, 9, 1, plain);
    rig_release(&rig, 0);
    rig_connect(&rig, 1, 1);
    assert_int_equal(rig.leases[9].state, LEASE_HELD);
    rig_release(&rig, 1);
    assert_int_equal(rig.leases[2].state, LEASE_HELD);
    assert_int_equal(rig.closed[CLOSE_EVICTED], 1);
    rig_finish(&rig);
}

static void ttl_waits_for_the_lease_and_idle_timeout_for_no_traffic(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    limits.ttl = MINUTE;
    limits.idle_timeout = SECOND;
    rig_start(&rig, 8, &limits);
    lease_new(&rig, 0, 0, 2);
    rig_release(&rig, 0);
    rig_wait(&rig, HOUR);
    assert_int_equal(rig.closed[CLOSE_IDLE], 1);
    assert_int_equal(rig.closed[CLOSE_TTL], 0);
    rig_release(&rig, 1);
    assert_int_equal(rig.closed[CLOSE_TTL], 1);
    rig_finish(&rig);
}

static void an_outage_answers_every_waiter_after_one_timeout(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    limits.max_connecting = 1;
    rig_start(&rig, 8, &limits);
    for (size_t i = 0; i < 20; i++)
        rig_request(&rig, i, 0, plain);
    rig_wait(&rig, 10 * SECOND);
    rig_request(&rig, 20, 0, plain);
    pool_conn_failed(&rig.pool, rig.now, rig_find(&rig, 0, CONN_DIALING));
    rig_settle(&rig);
    for (size_t i = 0; i < 20; i++)
        assert_int_equal(rig.leases[i].rejection, REJECT_DIAL_FAILED);
    rig_connect(&rig, 0, 1);
    assert_int_equal(rig.leases[20].state, LEASE_HELD);
    rig_finish(&rig);
}

static void a_lapsed_estimate_is_tested_only_by_what_can_be_replayed(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    rig_start(&rig, 8, &limits);
    for (int i = 0; i < 3; i++)
        idle_estimate_closed(&rig.routes[0].estimate, rig.now += MINUTE, SECOND, false);
    rig_wait(&rig, HOUR);
    lease_new(&rig, 0, 0, 2);
    rig_release(&rig, 0);
    rig_release(&rig, 1);
    rig_wait(&rig, 5 * SECOND);
    assert_int_equal(rig_request(&rig, 0, 0, plain)->state, LEASE_HELD);
    assert_int_equal(rig_request(&rig, 1, 0, (struct lease_options){.cautious = true})->state,
                     LEASE_WAITING);
    assert_int_equal(rig.closed[CLOSE_LEARNED_IDLE], 1);
    rig_finish(&rig);
}

static void a_connection_in_steady_use_is_replaced_ahead_of_its_ttl(void **state)
{
    (void)state;
    for (unsigned capacity = 1; capacity <= 3; capacity += 2) {
        struct rig rig;
        struct pool_limits limits = rig_limits();
        limits.min_idle = 1;
        limits.ttl = 10 * SECOND;
        rig_start(&rig, 8, &limits);
        rig.routes[0].keep_warm = true;
        rig_request(&rig, 0, 0, plain);
        rig_connect(&rig, 0, capacity);
        /* Lease 0 stays on a shared connection, so that it is never idle. */
        if (capacity == 1)
            rig_release(&rig, 0);
        for (int step = 0; step < 1200; step++) {
            assert_int_equal(rig_request(&rig, 1, 0, plain)->state, LEASE_HELD);
            rig_release(&rig, 1);
            rig_wait(&rig, 10 * MILLISECOND);
            const struct pool_conn *dial = rig_find(&rig, 0, CONN_DIALING);
            if (dial && rig.now - dial->born >= 500 * MILLISECOND)
                rig_connect(&rig, 0, capacity);
        }
        assert_int_equal(rig.dials, 2);
        rig_finish(&rig);
    }
}

static void a_request_does_not_wait_on_a_dial_that_others_gave_up_on(void **state)
{
    (void)state;
    struct rig rig;
    struct pool_limits limits = rig_limits();
    rig_start(&rig, 8, &limits);
    rig_request(&rig, 0, 0, plain);
    rig_release(&rig, 0);
    rig_request(&rig, 0, 0, plain);
    assert_int_equal(rig.dials, 1);
    rig_wait(&rig, 2 * SECOND);
    rig_release(&rig, 0);
    rig_request(&rig, 0, 0, plain);
    assert_int_equal(rig.dials, 2);

    /* Beside a live connection a dial is only slow, and starting over would never end. */
    rig_connect(&rig, 0, 1);
    rig_request(&rig, 1, 0, plain);
    rig_release(&rig, 1);
    rig_wait(&rig, 2 * SECOND);
    rig_request(&rig, 1, 0, plain);
    assert_int_equal(rig.dials, 3);
    rig_finish(&rig);
}

/* Random operations */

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
    struct pool_conn *conn =
        rig_find(rig, route, roll(seed, 2) ? CONN_DIALING : roll(seed, CONN_CLOSING));
    bool goes_well = roll(seed, 5) > 0;
    if (!conn)
        return;
    if (roll(seed, 20) == 0)
        pool_conn_retire(&rig->pool, conn, CLOSE_DRAINED);
    else if (conn->state == CONN_DIALING && goes_well)
        pool_conn_ready(&rig->pool, rig->now, conn, route == 0 ? 3 : 1);
    else if (conn->state == CONN_DIALING)
        pool_conn_failed(&rig->pool, rig->now, conn);
    else if (conn->state == CONN_VALIDATING && goes_well)
        pool_conn_validated(&rig->pool, rig->now, conn, true);
    else if (conn->state == CONN_VALIDATING)
        pool_conn_unresponsive(&rig->pool, conn);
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
            (struct lease_options){.fresh = roll(seed, 10) == 0, .cautious = roll(seed, 2)});
    } else if (kind < 999) {
        rig_settle(rig);
        rig_wait(rig, roll(seed, 900) * MILLISECOND);
    } else {
        struct pool_limits limits = random_limits(seed);
        pool_route_set_limits(&rig->pool, route, &limits);
        rig->pool.max_total = 1 + roll(seed, 12);
        rig->limits_were_lowered = true;
    }
}

static void invariants_hold_under_random_operations(void **state)
{
    (void)state;
    for (unsigned run = 1; run <= 150; run++) {
        unsigned seed = run;
        struct rig rig;
        struct pool_limits limits = random_limits(&seed);
        rig_start(&rig, 1 + roll(&seed, 12), &limits);
        rig.routes[0].dial_capacity = 3;
        rig.routes[0].keep_warm = rig.routes[1].keep_warm = true;
        size_t leases = 1 + roll(&seed, RIG_LEASES);
        for (int step = 0; step < 1500; step++) {
            random_operation(&rig, &seed, leases);
            /* Several things may happen in one turn of the loop. */
            if (roll(&seed, 3) > 0)
                rig_settle(&rig);
        }
        rig_finish(&rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reuse_order_picks_the_newest_or_the_oldest),
        cmocka_unit_test(the_queue_is_fair_bounded_and_timed),
        cmocka_unit_test(a_route_that_is_shut_out_gets_the_next_slot),
        cmocka_unit_test(ttl_waits_for_the_lease_and_idle_timeout_for_no_traffic),
        cmocka_unit_test(an_outage_answers_every_waiter_after_one_timeout),
        cmocka_unit_test(a_lapsed_estimate_is_tested_only_by_what_can_be_replayed),
        cmocka_unit_test(a_connection_in_steady_use_is_replaced_ahead_of_its_ttl),
        cmocka_unit_test(a_request_does_not_wait_on_a_dial_that_others_gave_up_on),
        cmocka_unit_test(invariants_hold_under_random_operations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
