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
    return pool_route_snapshot(&rig->routes[0], rig->now).learned_idle_timeout;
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

static void a_learned_timeout_retires_connections_and_keeps_one_as_a_probe(void **state)
{
    struct rig *rig = *state;
    see_closes(rig, 3, 5 * SECOND);
    struct pool_conn *first = rig_idle(rig, 0, 1);
    rig_wait(rig, 1);
    rig_idle(rig, 0, 1);
    assert_closes_after(rig, 4 * SECOND, CLOSE_LEARNED_IDLE);
    assert_int_equal(first->state, CONN_PROBE);
    assert_waiting(rig_ask(rig, 0));
}

static void probes_raise_the_learned_timeout(void **state)
{
    struct rig *rig = *state;
    see_closes(rig, 3, SECOND);
    see_closes(rig, 5, 3 * SECOND);
    assert_int_equal(learned(rig), 3 * SECOND);
    for (int i = 0; i < 5; i++) {
        rig_idle(rig, 0, 1);
        assert_closes_after(rig, 12 * SECOND, CLOSE_LEARNED_IDLE);
    }
    assert_int_equal(learned(rig), 12 * SECOND);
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

static void with_no_slot_the_oldest_expired_connection_serves(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = MINUTE;
    rig->limits.max_per_route = 2;
    rig_configure(rig, UNLIMITED);
    struct lease *oldest = rig_hold(rig, 0, 3);
    rig_wait(rig, 70 * SECOND);
    struct lease *other = rig_hold(rig, 0, 3);
    rig_wait(rig, 70 * SECOND);
    assert_ptr_equal(rig_ask(rig, 0)->conn, oldest->conn);
    assert_ptr_equal(rig_ask(rig, 0)->conn, oldest->conn);
    assert_ptr_equal(rig_ask(rig, 0)->conn, other->conn);
}

static void an_expired_connection_pauses_each_minute_but_refuses_nobody(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = 1; /* too short for any jitter */
    rig->limits.max_per_route = rig->limits.max_pending = 1;
    rig->limits.lease_timeout = SECOND;
    rig_configure(rig, UNLIMITED);
    rig_hold(rig, 0, 10);
    rig_wait(rig, 1);
    for (int minute = 0; minute < 2; minute++) {
        struct lease *first = rig_ask(rig, 0);
        assert_waiting(first);
        struct lease *second = rig_ask(rig, 0);
        assert_held(first);
        assert_waiting(second);
        rig_wait(rig, SECOND / 2);
        assert_held(second);
        rig_wait(rig, MINUTE - SECOND / 2);
    }
}

static void a_longer_ttl_puts_an_expired_connection_back_in_use(void **state)
{
    struct rig *rig = *state;
    rig->limits.ttl = MINUTE;
    rig_configure(rig, UNLIMITED);
    struct lease *stream = rig_hold(rig, 0, 10);
    rig_release(rig, rig_ask(rig, 0));
    rig_wait(rig, 90 * SECOND);
    assert_int_equal(stream->conn->state, CONN_EXPIRED);
    rig->limits.ttl = HOUR;
    rig_configure(rig, UNLIMITED);
    assert_ptr_equal(rig_ask(rig, 0)->conn, stream->conn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(ttl_waits_for_the_lease_and_idle_timeout_for_no_traffic),
        RIG_TEST(connections_of_one_age_expire_apart_and_at_most_a_tenth_early),
        RIG_TEST(max_requests_retires_a_connection_and_the_first_reason_stands),
        RIG_TEST(a_reload_applies_to_open_connections),
        RIG_TEST(a_hint_retires_a_connection_a_margin_early),
        RIG_TEST(a_learned_timeout_retires_connections_and_keeps_one_as_a_probe),
        RIG_TEST(probes_raise_the_learned_timeout),
        RIG_TEST(learning_can_be_turned_off),
        RIG_TEST(an_expired_connection_is_replaced_if_there_is_a_slot),
        RIG_TEST(with_no_slot_the_oldest_expired_connection_serves),
        RIG_TEST(an_expired_connection_pauses_each_minute_but_refuses_nobody),
        RIG_TEST(a_longer_ttl_puts_an_expired_connection_back_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
