/* When a connection is too old, or has idled for too long. */
#include "pool_rig.h"

static void assert_closes_after(struct rig *rig, duration_t wait, enum close_reason reason)
{
    unsigned before = rig->closed[reason];
    rig_wait(rig, wait - 1);
    assert_int_equal(rig->closed[reason], before);
    rig_wait(rig, 1);
    assert_int_equal(rig->closed[reason], before + 1);
}

static void see_closes(struct rig *rig, int count, duration_t age)
{
    for (int i = 0; i < count; i++) {
        struct pool_conn *conn = rig_idle(rig, 0, 1);
        rig_wait(rig, age);
        rig_drop(rig, conn);
    }
}

static duration_t learned(const struct rig *rig)
{
    return pool_route_snapshot(&rig->routes[0]).learned_idle_timeout;
}

static void ttl_waits_for_the_lease_and_idle_timeout_for_no_traffic(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = MINUTE;
    rig->limits.idle_timeout = SECOND;
    rig_configure(rig, UNLIMITED);
    struct lease *lease = rig_hold(rig, 0, 1);
    rig_idle(rig, 0, 1);
    assert_closes_after(rig, SECOND, CLOSE_IDLE);
    rig_wait(rig, HOUR);
    assert_int_equal(rig->closed[CLOSE_TTL], 0);
    rig_release(rig, lease);
    assert_int_equal(rig->closed[CLOSE_TTL], 1);
}

static void connections_of_one_age_expire_apart_and_at_most_a_tenth_early(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = 100 * SECOND;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 8; i++)
        rig_idle(rig, 0, 1);
    rig_wait(rig, 90 * SECOND - 1);
    assert_int_equal(rig->closed[CLOSE_TTL], 0);
    rig_wait(rig, 5 * SECOND);
    assert_in_range(rig->closed[CLOSE_TTL], 1, 7);
}

static void max_requests_retires_a_connection_and_the_first_reason_stands(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_requests = 2;
    rig_configure(rig, UNLIMITED);
    rig_idle(rig, 0, 1);
    struct lease *lease = rig_ask(rig, 0);
    pool_conn_retire(&rig->pool, lease->conn, CLOSE_DRAINED);
    rig_release(rig, lease);
    assert_int_equal(rig->closed[CLOSE_MAX_REQUESTS], 1);
}

static void a_reload_applies_to_open_connections(void **state)
{
    struct rig *rig = *state;
    rig_idle(rig, 0, 1);
    rig->limits.idle_timeout = SECOND;
    rig_configure(rig, UNLIMITED);
    assert_closes_after(rig, SECOND, CLOSE_IDLE);
    rig_idle(rig, 0, 1);
    rig->limits.max_requests = 1;
    rig_configure(rig, UNLIMITED);
    assert_int_equal(rig->closed[CLOSE_MAX_REQUESTS], 1);
}

static void a_hint_retires_a_connection_a_margin_early(void **state)
{
    struct rig *rig = *state;
    struct lease *lease = rig_hold(rig, 0, 1);
    pool_conn_hint(lease->conn, 5 * SECOND);
    rig_release(rig, lease);
    assert_closes_after(rig, 4 * SECOND, CLOSE_KEEP_ALIVE_HINT);
}

static void the_last_idle_close_is_reported_and_retires_nothing(void **state)
{
    struct rig *rig = *state;
    see_closes(rig, 1, 3 * SECOND);
    see_closes(rig, 1, 5 * SECOND);
    assert_int_equal(learned(rig), 5 * SECOND);
    rig_idle(rig, 0, 1);
    rig_wait(rig, MINUTE);
    assert_held(rig_ask(rig, 0));
}

static void a_lease_that_goes_unused_leaves_the_clock_and_the_count_alone(void **state)
{
    struct rig *rig = *state;
    rig->limits.idle_timeout = 4 * SECOND;
    rig->limits.max_requests = 2;
    rig_configure(rig, UNLIMITED);
    rig_idle(rig, 0, 1);
    rig_wait(rig, 3 * SECOND);
    rig_end(rig, rig_ask(rig, 0), (struct lease_end){.outcome = OUTCOME_UNUSED});
    assert_closes_after(rig, SECOND, CLOSE_IDLE);
}

static void learning_can_be_turned_off(void **state)
{
    struct rig *rig = *state;
    see_closes(rig, 3, SECOND);
    rig->limits.learn_idle_timeout = false;
    rig_configure(rig, UNLIMITED);
    see_closes(rig, 3, SECOND);
    assert_int_equal(learned(rig), NEVER);
}

static void an_expired_connection_is_replaced_if_there_is_a_slot(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = MINUTE;
    rig_configure(rig, UNLIMITED);
    struct lease *stream = rig_hold(rig, 0, 10);
    rig_wait(rig, 90 * SECOND);
    assert_ptr_not_equal(rig_hold(rig, 0, 10)->conn, stream->conn);
    rig_release(rig, stream);
    assert_int_equal(rig->closed[CLOSE_TTL], 1);
}

static void with_no_slot_an_expired_connection_goes_on_serving(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = MINUTE;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *stream = rig_hold(rig, 0, 3);
    rig_wait(rig, 70 * SECOND);
    struct lease *other = rig_ask(rig, 0);
    assert_ptr_equal(other->conn, stream->conn);
    rig_release(rig, other);
    rig_release(rig, stream);
    assert_int_equal(rig->closed[CLOSE_TTL], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(ttl_waits_for_the_lease_and_idle_timeout_for_no_traffic),
        RIG_TEST(connections_of_one_age_expire_apart_and_at_most_a_tenth_early),
        RIG_TEST(max_requests_retires_a_connection_and_the_first_reason_stands),
        RIG_TEST(a_reload_applies_to_open_connections),
        RIG_TEST(a_hint_retires_a_connection_a_margin_early),
        RIG_TEST(the_last_idle_close_is_reported_and_retires_nothing),
        RIG_TEST(a_lease_that_goes_unused_leaves_the_clock_and_the_count_alone),
        RIG_TEST(learning_can_be_turned_off),
        RIG_TEST(an_expired_connection_is_replaced_if_there_is_a_slot),
        RIG_TEST(with_no_slot_an_expired_connection_goes_on_serving),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
