/* When the pool dials, and whom a failed dial answers. */
#include "pool_rig.h"

/* Leaves a spare dial of this age on route 0. */
static struct pool_conn *give_up_after(struct rig *rig, duration_t wait)
{
    struct lease *lease = rig_ask(rig, 0);
    rig_wait(rig, wait);
    rig_release(rig, lease);
    return rig_dial(rig, 0);
}

static void max_connecting_bounds_the_dials(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 2;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 5; i++)
        rig_ask(rig, 0);
    assert_int_equal(rig->dials, 2);
    rig_connect(rig, 0, 1);
    assert_int_equal(rig->dials, 5);
}

static void one_dial_covers_as_many_waiters_as_it_will_serve(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_requests = 3;
    rig_configure(rig, UNLIMITED);
    rig_multiplex(rig, 0, 10);
    for (int i = 0; i < 6; i++)
        rig_ask(rig, 0);
    assert_int_equal(rig->dials, 2);
}

static void a_request_takes_over_a_young_spare_dial(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *spare = give_up_after(rig, 900 * MILLISECOND);
    assert_int_equal(spare->state, CONN_SPARE);
    rig_ask(rig, 0);
    assert_int_equal(spare->state, CONN_DIALING);
    assert_int_equal(rig->dials, 1);
}

static void a_request_dials_beside_a_late_spare_and_takes_the_first_to_finish(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *spare = give_up_after(rig, 1200 * MILLISECOND);
    struct lease *lease = rig_ask(rig, 0);
    assert_int_equal(rig->dials, 2);
    assert_int_equal(rig->closed[CLOSE_EVICTED], 0);
    rig_ready(rig, spare, 1);
    assert_ptr_equal(lease->conn, spare);
}

static void with_one_slot_a_request_waits_for_a_late_spare(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    give_up_after(rig, 1200 * MILLISECOND);
    rig_ask(rig, 0);
    assert_int_equal(rig->dials, 1);
}

static void after_a_failure_no_spare_is_trusted(void **state)
{
    struct rig *rig = *state;
    rig_ask(rig, 0);
    rig_fail(rig, rig_dial(rig, 0));
    give_up_after(rig, MILLISECOND);
    rig_ask(rig, 0);
    assert_int_equal(rig->dials, 3);
}

static void the_second_failure_with_nothing_connected_answers_every_pending_waiter(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 10; i++)
        rig_ask(rig, 0);
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig_waiters(rig, 0), 9);
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig_waiters(rig, 0), 0);
    assert_int_equal(rig->leases[9].rejection, REJECT_DIAL_FAILED);
}

static void with_a_connection_open_a_failure_answers_only_its_own_waiter(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    rig_hold(rig, 0, 1);
    for (int i = 0; i < 10; i++)
        rig_ask(rig, 0);
    for (int i = 0; i < 5; i++)
        rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig_waiters(rig, 0), 5);
}

static void a_served_request_ends_a_run_of_failures(void **state)
{
    struct rig *rig = *state;
    struct lease *live = rig_hold(rig, 0, 1);
    rig_ask(rig, 0);
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(pool_route_snapshot(&rig->routes[0]).failed_dials, 1);
    rig_release(rig, live);
    assert_int_equal(pool_route_snapshot(&rig->routes[0]).failed_dials, 0);
}

static void a_dedicated_dial_fails_only_its_own_request(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *fresh = rig_ask_fresh(rig, 0), *other = rig_ask(rig, 0);
    rig_fail(rig, fresh->conn);
    assert_int_equal(fresh->rejection, REJECT_DIAL_FAILED);
    assert_waiting(other);
}

static void dials_that_are_drained_again_and_again_end_at_lease_timeout(void **state)
{
    struct rig *rig = *state;
    struct lease *plain = rig_ask(rig, 0), *fresh = rig_ask_fresh(rig, 1);
    for (int second = 0; second < 60; second++) {
        assert_waiting(plain);
        assert_int_equal(fresh->state, LEASE_WAITING);
        rig_wait(rig, SECOND);
        pool_conn_retire(&rig->pool, rig_dial(rig, 0), CLOSE_DRAINED);
        pool_conn_retire(&rig->pool, rig_dial(rig, 1), CLOSE_DRAINED);
        rig_settle(rig);
    }
    assert_int_equal(plain->rejection, REJECT_TIMEOUT);
    assert_int_equal(fresh->rejection, REJECT_TIMEOUT);
}

static void an_outage_of_one_address_fails_no_waiter_for_another(void **state)
{
    struct rig *rig = *state;
    static const struct address_pair other = {.to.v4 = {AF_INET, .sin_addr = {1}},
                                              .from.v4.sin_family = AF_INET};
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 3; i++)
        rig_ask(rig, 0);
    struct lease *captured = rig_ask_with(rig, 0, (struct needs){.pair = &other});
    rig_fail(rig, rig_dial(rig, 0));
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig_waiters(rig, 0), 1);
    assert_waiting(captured);
}

static void a_waiter_that_keeps_to_its_dial_passes_over_a_free_connection(void **state)
{
    struct rig *rig = *state;
    struct lease *held = rig_hold(rig, 0, 1), *waiter = rig_ask(rig, 0);
    pool_keep_to_dial(waiter);
    rig_release(rig, held);
    assert_waiting(waiter);
    rig_connect(rig, 0, 1);
    assert_held(waiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(max_connecting_bounds_the_dials),
        RIG_TEST(one_dial_covers_as_many_waiters_as_it_will_serve),
        RIG_TEST(a_request_takes_over_a_young_spare_dial),
        RIG_TEST(a_request_dials_beside_a_late_spare_and_takes_the_first_to_finish),
        RIG_TEST(with_one_slot_a_request_waits_for_a_late_spare),
        RIG_TEST(after_a_failure_no_spare_is_trusted),
        RIG_TEST(the_second_failure_with_nothing_connected_answers_every_pending_waiter),
        RIG_TEST(with_a_connection_open_a_failure_answers_only_its_own_waiter),
        RIG_TEST(a_served_request_ends_a_run_of_failures),
        RIG_TEST(a_dedicated_dial_fails_only_its_own_request),
        RIG_TEST(dials_that_are_drained_again_and_again_end_at_lease_timeout),
        RIG_TEST(an_outage_of_one_address_fails_no_waiter_for_another),
        RIG_TEST(a_waiter_that_keeps_to_its_dial_passes_over_a_free_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
