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
    pool_route_set_dial_capacity(&rig->pool, &rig->routes[0], 10);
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

static void with_one_slot_a_hung_spare_is_replaced_and_the_next_gets_longer(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    give_up_after(rig, 3 * SECOND);
    give_up_after(rig, 3 * SECOND);
    assert_int_equal(rig->dials, 2);
    rig_ask(rig, 0);
    assert_int_equal(rig->dials, 2);
}

static void a_route_with_slow_handshakes_is_given_more_time(void **state)
{
    struct rig *rig = *state;
    struct lease *slow = rig_ask(rig, 0);
    rig_wait(rig, 2 * SECOND);
    rig_connect(rig, 0, 1);
    assert_held(slow);
    give_up_after(rig, 3 * SECOND);
    rig_ask(rig, 0);
    assert_int_equal(rig->dials, 2);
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

static void quick_failures_answer_one_waiter_each_until_the_third(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 10; i++)
        rig_ask(rig, 0);
    for (unsigned left = 9; left >= 8; left--) {
        rig_fail(rig, rig_dial(rig, 0));
        assert_int_equal(rig->routes[0].waiting, left);
    }
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig->routes[0].waiting, 0);
    assert_int_equal(rig->leases[9].rejection, REJECT_DIAL_FAILED);
}

static void one_round_of_slow_failures_answers_all_but_the_latecomers(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_connecting = 1;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 20; i++)
        rig_ask(rig, 0);
    rig_wait(rig, 6 * SECOND);
    struct lease *late = rig_ask(rig, 0);
    rig_wait(rig, 4 * SECOND);
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(rig->leases[19].rejection, REJECT_DIAL_FAILED);
    rig_connect(rig, 0, 1);
    assert_held(late);
}

static void a_served_request_ends_a_run_of_failures(void **state)
{
    struct rig *rig = *state;
    struct lease *live = rig_hold(rig, 0, 1);
    rig_ask(rig, 0);
    rig_fail(rig, rig_dial(rig, 0));
    assert_int_equal(pool_route_snapshot(&rig->routes[0], rig->now).failed_dials, 1);
    rig_release(rig, live);
    assert_int_equal(pool_route_snapshot(&rig->routes[0], rig->now).failed_dials, 0);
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
        assert_int_equal(fresh->state, LEASE_DIALING);
        rig_wait(rig, SECOND);
        pool_conn_retire(&rig->pool, rig_dial(rig, 0), CLOSE_DRAINED);
        pool_conn_retire(&rig->pool, rig_dial(rig, 1), CLOSE_DRAINED);
        rig_settle(rig);
    }
    assert_int_equal(plain->rejection, REJECT_TIMEOUT);
    assert_int_equal(fresh->rejection, REJECT_TIMEOUT);
}

static void a_fresh_waiter_takes_the_slot_of_a_dial_that_becomes_spare(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *leaving = rig_ask(rig, 0), *fresh = rig_ask_fresh(rig, 0);
    rig_release(rig, leaving);
    assert_int_equal(fresh->state, LEASE_DIALING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(max_connecting_bounds_the_dials),
        RIG_TEST(one_dial_covers_as_many_waiters_as_it_will_serve),
        RIG_TEST(a_request_takes_over_a_young_spare_dial),
        RIG_TEST(a_request_dials_beside_a_late_spare_and_takes_the_first_to_finish),
        RIG_TEST(with_one_slot_a_request_waits_for_a_late_spare),
        RIG_TEST(with_one_slot_a_hung_spare_is_replaced_and_the_next_gets_longer),
        RIG_TEST(a_route_with_slow_handshakes_is_given_more_time),
        RIG_TEST(after_a_failure_no_spare_is_trusted),
        RIG_TEST(quick_failures_answer_one_waiter_each_until_the_third),
        RIG_TEST(one_round_of_slow_failures_answers_all_but_the_latecomers),
        RIG_TEST(a_served_request_ends_a_run_of_failures),
        RIG_TEST(a_dedicated_dial_fails_only_its_own_request),
        RIG_TEST(dials_that_are_drained_again_and_again_end_at_lease_timeout),
        RIG_TEST(a_fresh_waiter_takes_the_slot_of_a_dial_that_becomes_spare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
