/* Who gets which connection, who waits, and for how long. */
#include "pool_rig.h"

static void reuse_order_picks_the_newest_or_the_oldest(void **state)
{
    struct rig *rig = *state;
    struct pool_conn *oldest = rig_idle(rig, 0, 1);
    rig_idle(rig, 0, 1);
    struct pool_conn *newest = rig_idle(rig, 0, 1);
    assert_ptr_equal(rig_ask(rig, 0)->conn, newest);
    rig->limits.reuse_order = REUSE_FIFO;
    rig_configure(rig, UNLIMITED);
    assert_ptr_equal(rig_ask(rig, 0)->conn, oldest);
}

static void a_shared_connection_is_filled_before_an_idle_one_is_used(void **state)
{
    struct rig *rig = *state;
    rig_idle(rig, 0, 2);
    rig_idle(rig, 0, 2);
    struct pool_conn *first = rig_ask(rig, 0)->conn;
    assert_ptr_equal(rig_ask(rig, 0)->conn, first);
    assert_ptr_not_equal(rig_ask(rig, 0)->conn, first);
}

static void the_queue_is_ordered_bounded_and_timed(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig->limits.max_pending = 2;
    rig_configure(rig, UNLIMITED);
    struct lease *held = rig_hold(rig, 0, 1), *first = rig_ask(rig, 0), *second = rig_ask(rig, 0);
    assert_int_equal(rig_ask(rig, 0)->rejection, REJECT_QUEUE_FULL);
    rig_release(rig, held);
    assert_held(first);
    rig_wait(rig, MINUTE - 1);
    assert_waiting(second);
    rig_wait(rig, 1);
    assert_int_equal(second->rejection, REJECT_TIMEOUT);
    assert_int_equal(pool_route_snapshot(&rig->routes[0]).queued_at_route_max, 3);
}

static void a_request_that_asks_again_keeps_its_place(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *early = rig_hold(rig, 0, 1);
    rig_wait(rig, SECOND);
    struct lease *late = rig_ask(rig, 0);
    pool_release(&rig->pool, rig->now, early,
                 (struct lease_end){OUTCOME_FAILED, CLOSE_ERROR, false});
    pool_request(&rig->pool, rig->now, early, &rig->routes[0], early->needs, early->since, NULL);
    rig_settle(rig);
    rig_connect(rig, 0, 1);
    assert_held(early);
    assert_waiting(late);
}

static void a_waiter_with_a_dial_is_not_pending(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *dialing = rig_ask(rig, 0), *pending = rig_ask(rig, 0);
    rig_wait(rig, 2 * MINUTE);
    assert_waiting(dialing);
    assert_int_equal(pending->rejection, REJECT_TIMEOUT);
}

static void a_fresh_waiter_evicts_an_idle_connection_for_one_of_its_own(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    rig_idle(rig, 0, 1);
    struct lease *fresh = rig_ask_fresh(rig, 0), *other = rig_ask(rig, 0);
    assert_int_equal(rig->closed[CLOSE_EVICTED], 1);
    rig_connect(rig, 0, 1);
    assert_held(fresh);
    assert_false(fresh->reused);
    assert_waiting(other);
}

static void a_fresh_waiter_does_not_hold_up_those_behind_it(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    rig_hold(rig, 0, 10);
    struct lease *fresh = rig_ask_fresh(rig, 0);
    assert_held(rig_ask(rig, 0));
    rig_wait(rig, MINUTE);
    assert_int_equal(fresh->rejection, REJECT_TIMEOUT);
}

static void max_pending_counts_fresh_waiters(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig->limits.max_pending = 0;
    rig_configure(rig, UNLIMITED);
    rig_hold(rig, 0, 10);
    assert_int_equal(rig_ask_fresh(rig, 0)->rejection, REJECT_QUEUE_FULL);
}

static void a_full_queue_spares_a_waiter_whose_dial_is_under_way(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    rig_multiplex(rig, 0, 10);
    rig_ask(rig, 0);
    struct lease *fresh = rig_ask_fresh(rig, 0), *last = rig_ask(rig, 0);
    rig->limits.max_pending = 0;
    rig_configure(rig, UNLIMITED);
    assert_int_equal(fresh->rejection, REJECT_QUEUE_FULL);
    assert_waiting(last);
}

/* Validation */

static void a_connection_is_validated_after_inactivity(void **state)
{
    struct rig *rig = *state;
    rig->limits.validate_after_inactivity = SECOND;
    rig->limits.has_validate_request = true;
    rig_configure(rig, UNLIMITED);
    struct pool_conn *other = rig_idle(rig, 0, 1), *conn = rig_idle(rig, 0, 1);
    rig_wait(rig, SECOND);
    struct lease *lease = rig_ask(rig, 0);
    assert_int_equal(conn->state, CONN_VALIDATING);
    assert_int_equal(other->state, CONN_IDLE);
    assert_int_equal(rig->dials, 2);
    pool_conn_validated(&rig->pool, rig->now, conn);
    rig_settle(rig);
    assert_ptr_equal(lease->conn, conn);
}

static void a_silent_connection_takes_the_idle_ones_with_it(void **state)
{
    struct rig *rig = *state;
    rig->limits.validate_after_inactivity = SECOND;
    rig->limits.has_validate_request = true;
    rig_configure(rig, UNLIMITED);
    rig_idle(rig, 0, 1);
    struct pool_conn *conn = rig_idle(rig, 0, 1);
    rig_wait(rig, SECOND);
    struct lease *lease = rig_ask(rig, 0);
    pool_conn_unresponsive(&rig->pool, conn, rig->now);
    rig_settle(rig);
    assert_int_equal(rig->closed[CLOSE_VALIDATION_FAILED], 2);
    assert_int_equal(lease->state, LEASE_WAITING);
}

static void a_suspect_connection_takes_no_lease_until_it_passes(void **state)
{
    struct rig *rig = *state;
    struct lease *stream = rig_hold(rig, 0, 10), *ending = rig_ask(rig, 0);
    pool_conn_validating(&rig->pool, stream->conn);
    struct lease *lease = rig_ask(rig, 0);
    rig_release(rig, ending);
    assert_waiting(lease);
    pool_conn_validated(&rig->pool, rig->now, stream->conn);
    rig_settle(rig);
    assert_ptr_equal(lease->conn, stream->conn);
}

static void waiters_share_the_replacement_for_a_suspect_connection(void **state)
{
    struct rig *rig = *state;
    rig_multiplex(rig, 0, 10);
    struct lease *stream = rig_hold(rig, 0, 10);
    pool_conn_validating(&rig->pool, stream->conn);
    struct lease *first = rig_ask(rig, 0), *second = rig_ask(rig, 0);
    pool_conn_unresponsive(&rig->pool, stream->conn, rig->now);
    rig_settle(rig);
    rig_connect(rig, 0, 10);
    assert_held(first);
    assert_ptr_not_equal(first->conn, stream->conn);
    assert_ptr_equal(second->conn, first->conn);
    assert_int_equal(rig->dials, 2);
}

static void peaks_show_a_queue_that_has_gone(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    rig_hold(rig, 0, 1);
    struct lease *other = rig_hold(rig, 1, 1);
    rig_release(rig, rig_ask(rig, 0));
    rig_release(rig, rig_ask(rig, 1));
    rig_release(rig, other);
    struct pool_gauges total[] = {{2, 1, 1}, {1, 1, 0}}, route[] = {{1, 1, 1}, {0, 1, 0}};
    for (size_t take = 0; take < 2; take++) {
        struct pool_gauges peaks = pool_take_peaks(&rig->pool);
        assert_memory_equal(&peaks, &total[take], sizeof(peaks));
        peaks = pool_route_take_peaks(&rig->routes[1]);
        assert_memory_equal(&peaks, &route[take], sizeof(peaks));
    }
}

static void a_free_connection_closes_for_an_older_waiter_that_cannot_use_it(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 1;
    rig_configure(rig, UNLIMITED);
    struct lease *held = rig_hold(rig, 0, 1), *fresh = rig_ask_fresh(rig, 0);
    struct lease *later = rig_ask(rig, 0);
    rig_release(rig, held);
    rig_connect(rig, 0, 1);
    assert_held(fresh);
    assert_waiting(later);
}

static void a_write_shares_a_connection_only_when_no_slot_is_left(void **state)
{
    struct rig *rig = *state;
    rig->limits.max_per_route = 2;
    rig_configure(rig, UNLIMITED);
    struct lease *read = rig_hold(rig, 0, 10);
    struct lease *write = rig_ask_with(rig, 0, (struct needs){.alone = true});
    rig_connect(rig, 0, 10);
    assert_ptr_not_equal(write->conn, read->conn);
    assert_held(rig_ask_with(rig, 0, (struct needs){.alone = true}));
}

static void a_kept_connection_stays_with_its_client_through_a_validation(void **state)
{
    struct rig *rig = *state;
    rig->limits.validate_after_inactivity = 0;
    rig->limits.has_validate_request = true;
    rig_configure(rig, UNLIMITED);
    struct lease *own = rig_hold(rig, 0, 1);
    struct pool_conn *conn = own->conn;
    rig_end(rig, own, (struct lease_end){OUTCOME_ANSWERED, CLOSE_NONE, true});
    pool_request(&rig->pool, rig->now, own, &rig->routes[0], own->needs, rig->now, conn);
    rig_release(rig, own);
    struct lease *other = rig_ask(rig, 0);
    pool_conn_validated(&rig->pool, rig->now, conn);
    rig_settle(rig);
    assert_int_equal(conn->state, CONN_KEPT);
    assert_waiting(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(reuse_order_picks_the_newest_or_the_oldest),
        RIG_TEST(a_shared_connection_is_filled_before_an_idle_one_is_used),
        RIG_TEST(the_queue_is_ordered_bounded_and_timed),
        RIG_TEST(a_request_that_asks_again_keeps_its_place),
        RIG_TEST(a_waiter_with_a_dial_is_not_pending),
        RIG_TEST(a_fresh_waiter_evicts_an_idle_connection_for_one_of_its_own),
        RIG_TEST(a_fresh_waiter_does_not_hold_up_those_behind_it),
        RIG_TEST(max_pending_counts_fresh_waiters),
        RIG_TEST(a_full_queue_spares_a_waiter_whose_dial_is_under_way),
        RIG_TEST(a_connection_is_validated_after_inactivity),
        RIG_TEST(a_silent_connection_takes_the_idle_ones_with_it),
        RIG_TEST(a_suspect_connection_takes_no_lease_until_it_passes),
        RIG_TEST(waiters_share_the_replacement_for_a_suspect_connection),
        RIG_TEST(peaks_show_a_queue_that_has_gone),
        RIG_TEST(a_free_connection_closes_for_an_older_waiter_that_cannot_use_it),
        RIG_TEST(a_write_shares_a_connection_only_when_no_slot_is_left),
        RIG_TEST(a_kept_connection_stays_with_its_client_through_a_validation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
