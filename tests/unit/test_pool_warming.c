/* How min_idle is kept. */
#include "pool_rig.h"

static void warm(struct rig *rig, unsigned min_idle, unsigned max_total)
{
    rig->limits.min_idle = min_idle;
    pool_route_keep_warm(&rig->pool, &rig->routes[0], true, KIND_HTTP1);
    rig_configure(rig, max_total);
}

static void assert_next_dial_after(struct rig *rig, duration_t pause)
{
    rig_wait(rig, pause - 1);
    assert_null(rig_dial(rig, 0));
    rig_wait(rig, 1);
    assert_non_null(rig_dial(rig, 0));
}

static void only_a_route_that_is_kept_warm_is_filled(void **state)
{
    struct rig *rig = *state;
    warm(rig, 3, UNLIMITED);
    rig_connect(rig, 0, 1);
    assert_int_equal(rig->routes[0].count[CONN_IDLE], 3);
    assert_int_equal(rig->dials, 3);
}

static void a_failed_dial_pauses_warming_but_not_a_request(void **state)
{
    struct rig *rig = *state;
    warm(rig, 2, UNLIMITED);
    rig_fail(rig, rig_dial(rig, 0));
    for (int i = 0; i < 3; i++) {
        rig_fail(rig, rig_dial(rig, 0));
        assert_next_dial_after(rig, SECOND);
        assert_int_equal(rig->routes[0].size, 1);
    }
    rig_fail(rig, rig_dial(rig, 0));
    rig_ask(rig, 0);
    assert_non_null(rig_dial(rig, 0));
}

static void a_connection_that_dies_young_or_is_shed_pauses_warming(void **state)
{
    struct rig *rig = *state;
    warm(rig, 1, UNLIMITED);
    struct pool_conn *conn = rig_dial(rig, 0);
    rig_ready(rig, conn, 1);
    rig_drop(rig, conn);
    assert_next_dial_after(rig, SECOND);
    assert_true(pool_evict_idle(&rig->pool));
    rig_settle(rig);
    assert_next_dial_after(rig, SECOND);

    rig_connect(rig, 0, 1);
    rig_wait(rig, MINUTE);
    assert_true(pool_evict_idle(&rig->pool));
    rig_settle(rig);
    assert_next_dial_after(rig, SECOND);
}

static void a_reload_ends_the_pause(void **state)
{
    struct rig *rig = *state;
    warm(rig, 1, UNLIMITED);
    rig_fail(rig, rig_dial(rig, 0));
    rig_configure(rig, UNLIMITED);
    assert_non_null(rig_dial(rig, 0));
}

static void warming_evicts_nothing_and_takes_a_slot_that_comes_free(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *other = rig_idle(rig, 1, 1);
    warm(rig, 1, 1);
    rig_wait(rig, MINUTE);
    assert_int_equal(rig->dials, 1);
    rig_drop(rig, other);
    rig_wait(rig, SECOND);
    assert_non_null(rig_dial(rig, 0));
}

static void a_hint_also_covers_connections_that_were_never_used(void **state)
{
    struct rig *rig = *state;
    warm(rig, 2, UNLIMITED);
    rig_connect(rig, 0, 1);
    struct lease *lease = rig_ask(rig, 0);
    pool_conn_hint(lease->conn, SECOND);
    rig_release(rig, lease);
    rig_wait(rig, 750 * MILLISECOND);
    assert_int_equal(rig->closed[CLOSE_KEEP_ALIVE_HINT], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(only_a_route_that_is_kept_warm_is_filled),
        RIG_TEST(a_failed_dial_pauses_warming_but_not_a_request),
        RIG_TEST(a_connection_that_dies_young_or_is_shed_pauses_warming),
        RIG_TEST(a_reload_ends_the_pause),
        RIG_TEST(warming_evicts_nothing_and_takes_a_slot_that_comes_free),
        RIG_TEST(a_hint_also_covers_connections_that_were_never_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
