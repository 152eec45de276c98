/* Which idle connections a request that can't be replayed may take. */
#include "pool_rig.h"

static struct lease *ask_post(struct rig *rig)
{
    return rig_ask_with(rig, 0, (struct needs){.no_replay = true});
}

/* Serves a POST after a pause. True if it reused a connection. */
static bool post_after(struct rig *rig, duration_t pause)
{
    rig_wait(rig, pause);
    struct lease *lease = ask_post(rig);
    rig_connect(rig, 0, 1);
    assert_held(lease);
    bool reused = lease->reused;
    rig_release(rig, lease);
    return reused;
}

static void close_all(struct rig *rig)
{
    while (rig->routes[0].size > 0)
        pool_conn_retire(&rig->pool, TAILQ_FIRST(&rig->routes[0].conns), CLOSE_DRAINED);
    rig_settle(rig);
}

/* Whether a POST takes the route's only connection at this idle age. */
static bool post_reuses_at(struct rig *rig, duration_t age)
{
    close_all(rig);
    rig_idle(rig, 0, 1);
    return post_after(rig, age);
}

static void see_close(struct rig *rig, duration_t age)
{
    struct pool_conn *conn = rig_idle(rig, 0, 1);
    rig_wait(rig, age);
    rig_drop(rig, conn);
}

static void lose_a_get(struct rig *rig, duration_t age)
{
    close_all(rig);
    rig_idle(rig, 0, 1);
    rig_wait(rig, age);
    rig_end(rig, rig_ask(rig, 0), (struct lease_end){OUTCOME_LOST, CLOSE_TIMEOUT, false});
}

static struct pool_conn *idle_with_hint(struct rig *rig, duration_t timeout)
{
    close_all(rig);
    struct lease *lease = rig_hold(rig, 0, 1);
    struct pool_conn *conn = lease->conn;
    pool_conn_hint(conn, timeout);
    rig_release(rig, lease);
    return conn;
}

static void at_first_only_750_ms_is_safe(void **state)
{
    struct rig *rig = *state;
    assert_true(post_reuses_at(rig, 750 * MILLISECOND - 1));
    assert_false(post_reuses_at(rig, 750 * MILLISECOND));
}

static void an_app_that_posts_every_10_s_pays_two_handshakes(void **state)
{
    struct rig *rig = *state;
    rig->limits.idle_timeout = 55 * SECOND;
    rig_configure(rig, UNLIMITED);
    for (int i = 0; i < 100; i++)
        post_after(rig, 10 * SECOND);
    assert_int_equal(rig->dials, 2);
}

static void it_does_so_with_fifo_too(void **state)
{
    struct rig *rig = *state;
    rig->limits.reuse_order = REUSE_FIFO;
    an_app_that_posts_every_10_s_pays_two_handshakes(state);
}

static void a_connection_that_idles_out_has_taught_its_age(void **state)
{
    struct rig *rig = *state;
    rig->limits.idle_timeout = 55 * SECOND;
    rig_configure(rig, UNLIMITED);
    rig_idle(rig, 0, 1);
    rig_wait(rig, HOUR);
    assert_true(post_reuses_at(rig, 54 * SECOND - 1));
    assert_false(post_reuses_at(rig, 54 * SECOND));
}

static void a_get_takes_the_connection_that_a_post_left_and_proves_its_age(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *old = rig_idle(rig, 0, 1);
    rig_wait(rig, 10 * SECOND);
    struct lease *post = ask_post(rig), *get = rig_ask(rig, 0);
    assert_waiting(post);
    assert_ptr_equal(get->conn, old);
    rig_release(rig, post);
    rig_release(rig, get);

    rig_wait(rig, 20 * SECOND);
    rig_release(rig, rig_ask(rig, 0));
    assert_true(post_reuses_at(rig, 18 * SECOND));
}

static void a_close_sets_the_age_up_or_down(void **state)
{
    struct rig *rig = *state;
    see_close(rig, 30 * SECOND);
    assert_true(post_reuses_at(rig, 28 * SECOND));
    see_close(rig, 400 * MILLISECOND);
    assert_true(post_reuses_at(rig, 299 * MILLISECOND));
    assert_false(post_reuses_at(rig, 300 * MILLISECOND));
}

static void an_older_connection_does_not_undo_an_early_close(void **state)
{
    struct rig *rig = *state;
    rig_idle(rig, 0, 1);
    rig_wait(rig, MINUTE);
    see_close(rig, 5 * SECOND);
    rig_idle(rig, 0, 1);
    assert_false(post_after(rig, 5 * SECOND));
}

static void a_hint_is_believed_until_a_close_or_a_loss_contradicts_it(void **state)
{
    struct rig *rig = *state;
    idle_with_hint(rig, MINUTE);
    assert_true(post_after(rig, 50 * SECOND));
    see_close(rig, 5 * SECOND);
    idle_with_hint(rig, MINUTE);
    assert_false(post_after(rig, 5 * SECOND));
    lose_a_get(rig, 5 * SECOND);
    idle_with_hint(rig, MINUTE);
    assert_false(post_after(rig, 2 * SECOND));
}

static void an_unused_connection_speaks_only_for_unused_ones(void **state)
{
    struct rig *rig = *state;
    rig->limits.min_idle = 2;
    rig->limits.idle_timeout = MINUTE;
    pool_route_keep_warm(&rig->pool, &rig->routes[0], true, KIND_HTTP1);
    rig_configure(rig, UNLIMITED);
    for (int second = 0; second < 80; second++) {
        rig_connect(rig, 0, 1);
        rig_wait(rig, SECOND);
    }
    assert_true(post_after(rig, 0));
    pool_route_keep_warm(&rig->pool, &rig->routes[0], false, KIND_HTTP1);
    assert_false(post_reuses_at(rig, 5 * SECOND));
}

static void after_a_loss_an_open_connection_proves_nothing_and_an_answer_does(void **state)
{
    struct rig *rig = *state;
    see_close(rig, 50 * SECOND);
    lose_a_get(rig, 40 * SECOND);
    for (int seconds = 10; seconds > 0; seconds--)
        assert_false(post_after(rig, seconds * SECOND));
    assert_int_equal(rig->routes[0].size, 1);
    post_after(rig, HOUR);
    assert_false(post_after(rig, 10 * SECOND));
    rig_wait(rig, 20 * SECOND);
    rig_release(rig, rig_ask(rig, 0));
    assert_true(post_after(rig, 10 * SECOND));
}

static void a_validation_makes_a_connection_safe(void **state)
{
    struct rig *rig = *state;
    rig->limits.validate_after_inactivity = 2 * SECOND;
    rig->limits.has_validate_request = true;
    rig_configure(rig, UNLIMITED);
    struct pool_conn *conn = rig_idle(rig, 0, 1);
    rig_wait(rig, 10 * SECOND);
    struct lease *post = ask_post(rig);
    pool_conn_validated(&rig->pool, rig->now, conn);
    rig_settle(rig);
    assert_held(post);
    assert_int_equal(rig->dials, 1);
}

static void a_loss_closes_the_idle_connections_and_a_later_failure_teaches_nothing(void **state)
{
    struct rig *rig = *state;
    see_close(rig, MINUTE);
    rig_idle(rig, 0, 1);
    rig_idle(rig, 0, 1);
    rig_wait(rig, 10 * SECOND);
    rig_end(rig, ask_post(rig), (struct lease_end){OUTCOME_FAILED, CLOSE_UPSTREAM_CLOSED, false});
    assert_true(post_after(rig, 20 * SECOND));
    rig_idle(rig, 0, 1);
    rig_end(rig, ask_post(rig), (struct lease_end){OUTCOME_LOST, CLOSE_TIMEOUT, false});
    assert_int_equal(rig->routes[0].size, 0);
}

static void a_shared_connection_is_validated_rather_than_replaced(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *conn = rig_idle(rig, 0, 10);
    rig_wait(rig, SECOND);
    assert_waiting(ask_post(rig));
    assert_int_equal(conn->state, CONN_VALIDATING);
    assert_int_equal(rig->dials, 1);
}

static void the_rule_can_be_turned_off(void **state)
{
    struct rig *rig = *state;
    rig->limits.learn_idle_timeout = false;
    rig_configure(rig, UNLIMITED);
    assert_true(post_reuses_at(rig, MINUTE));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(at_first_only_750_ms_is_safe),
        RIG_TEST(an_app_that_posts_every_10_s_pays_two_handshakes),
        RIG_TEST(it_does_so_with_fifo_too),
        RIG_TEST(a_connection_that_idles_out_has_taught_its_age),
        RIG_TEST(a_get_takes_the_connection_that_a_post_left_and_proves_its_age),
        RIG_TEST(a_close_sets_the_age_up_or_down),
        RIG_TEST(an_older_connection_does_not_undo_an_early_close),
        RIG_TEST(a_hint_is_believed_until_a_close_or_a_loss_contradicts_it),
        RIG_TEST(an_unused_connection_speaks_only_for_unused_ones),
        RIG_TEST(after_a_loss_an_open_connection_proves_nothing_and_an_answer_does),
        RIG_TEST(a_validation_makes_a_connection_safe),
        RIG_TEST(a_loss_closes_the_idle_connections_and_a_later_failure_teaches_nothing),
        RIG_TEST(a_shared_connection_is_validated_rather_than_replaced),
        RIG_TEST(the_rule_can_be_turned_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
