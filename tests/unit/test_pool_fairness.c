/* How routes share max_total. */
#include "pool_rig.h"

static void spare_dials_are_evicted_first_and_then_the_longest_idle(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 3);
    rig_idle(rig, 0, 1);
    rig_idle(rig, 1, 1);
    rig_release(rig, rig_ask(rig, 2));
    rig_ask(rig, 3);
    assert_int_equal(rig->routes[2].size, 0);
    rig_ask(rig, 3);
    assert_int_equal(rig->routes[0].size, 0);
    assert_int_equal(rig->routes[1].size, 1);
}

static void a_route_with_no_connection_goes_first(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 2);
    struct lease *held = rig_hold(rig, 0, 1);
    rig_hold(rig, 1, 1);
    rig_ask(rig, 1);
    struct lease *own = rig_ask(rig, 0), *shut_out = rig_ask(rig, 2);
    rig_release(rig, held);
    rig_connect(rig, 2, 1);
    assert_held(shut_out);
    assert_waiting(own);
}

static void a_route_with_two_fewer_gets_a_slot_and_equal_shares_stay(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 4);
    struct lease *first = rig_hold(rig, 0, 1), *second = rig_hold(rig, 0, 1);
    rig_hold(rig, 0, 1);
    rig_hold(rig, 1, 1);
    rig_ask(rig, 1);
    rig_ask(rig, 1);
    struct lease *own = rig_ask(rig, 0);
    rig_release(rig, first);
    assert_int_equal(rig->routes[1].size, 2);
    rig_release(rig, second);
    assert_held(own);
    assert_int_equal(rig->closed[CLOSE_EVICTED], 1);
}

static void a_route_with_one_fewer_gets_no_slot(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 3);
    struct lease *held = rig_hold(rig, 0, 1);
    rig_hold(rig, 0, 1);
    rig_hold(rig, 1, 1);
    rig_ask(rig, 1);
    struct lease *own = rig_ask(rig, 0);
    rig_release(rig, held);
    assert_held(own);
}

static void a_route_that_has_waited_longer_and_for_a_second_gets_a_slot(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 2);
    struct lease *held = rig_hold(rig, 0, 1);
    rig_hold(rig, 1, 1);
    rig_ask(rig, 1);
    rig_wait(rig, SECOND - 1);
    struct lease *own = rig_ask(rig, 0);
    rig_release(rig, held);
    assert_held(own);
    rig_ask(rig, 0);
    rig_wait(rig, 1);
    rig_release(rig, own);
    assert_int_equal(rig->routes[1].size, 2);
}

static void a_route_that_is_refused_goes_to_the_back(void **state)
{
    struct rig *rig = *state;
    rig_configure(rig, 7);
    for (size_t i = 0; i < 7; i++)
        rig_hold(rig, i / 3, 1);
    rig_ask(rig, 1);
    rig_ask(rig, 2);
    rig_ask(rig, 0);
    rig_ask(rig, 0);
    rig_release(rig, &rig->leases[0]);
    assert_int_equal(rig->routes[2].size, 1);
    rig_release(rig, &rig->leases[1]);
    assert_int_equal(rig->routes[2].size, 2);
}

static void a_lowered_limit_closes_idle_connections_now_and_leased_ones_on_release(void **state)
{
    struct rig *rig = *state;
    struct lease *held = rig_hold(rig, 0, 1);
    rig_hold(rig, 0, 1);
    rig_idle(rig, 0, 1);
    rig_idle(rig, 1, 1);
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    assert_int_equal(rig->pool.size, 3);
    rig_configure(rig, 2);
    assert_int_equal(rig->pool.size, 2);
    struct lease *waiter = rig_ask(rig, 0);
    rig_release(rig, held);
    assert_waiting(waiter);
    assert_int_equal(rig->pool.size, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(spare_dials_are_evicted_first_and_then_the_longest_idle),
        RIG_TEST(a_route_with_no_connection_goes_first),
        RIG_TEST(a_route_with_two_fewer_gets_a_slot_and_equal_shares_stay),
        RIG_TEST(a_route_with_one_fewer_gets_no_slot),
        RIG_TEST(a_route_that_has_waited_longer_and_for_a_second_gets_a_slot),
        RIG_TEST(a_route_that_is_refused_goes_to_the_back),
        RIG_TEST(a_lowered_limit_closes_idle_connections_now_and_leased_ones_on_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
