/* When a backend is left out, and when a connection is replaced, on a fake clock. */
#include "unit.h"
#include "upstream/health.h"

static void it_takes_failures_in_a_row(void **state)
{
    (void)state;
    struct health health = {0};
    assert_false(health_note_failure(&health, SECOND, 2));
    health_restore(&health);
    assert_false(health_note_failure(&health, SECOND, 2));
    assert_true(health_note_failure(&health, SECOND, 2));
}

static void the_penalty_doubles_with_each_failed_trial(void **state)
{
    (void)state;
    struct health health = {0};
    mono_t now = SECOND;
    static const duration_t penalties[] = {10, 20, 40, 80, 160, 300, 300};
    for (size_t i = 0; i < sizeof(penalties) / sizeof(penalties[0]); i++) {
        assert_true(health_note_failure(&health, now, 1));
        assert_false(health_note_failure(&health, now, 1)); /* it was already on its way */
        now += penalties[i] * SECOND;
        assert_false(health_trial_is_due(&health, now - 1));
        assert_true(health_trial_is_due(&health, now));
        health_start_trial(&health, now);
        assert_false(health_trial_is_due(&health, now));
    }
    health_restore(&health);
    assert_true(health_note_failure(&health, now, 1));
    assert_true(health_trial_is_due(&health, now + 10 * SECOND));
}

static void a_trial_that_never_ends_is_followed_by_another(void **state)
{
    (void)state;
    struct health health = {0};
    health_note_failure(&health, SECOND, 1);
    health_start_trial(&health, 11 * SECOND);
    assert_true(health_trial_is_due(&health, 21 * SECOND));
}

/* Whether a connection opened at `born`, which has had `good` statuses, goes after three bad. */
static bool is_replaced(struct health *health, mono_t now, mono_t born, unsigned good)
{
    struct status_run run = {0};
    for (unsigned i = 0; i < good + 2; i++)
        assert_false(health_note_status(health, now, &run, born, i >= good));
    return health_note_status(health, now, &run, born, true);
}

static void every_old_connection_is_replaced(void **state)
{
    (void)state;
    struct health health = {0};
    for (mono_t now = MINUTE; now < MINUTE + 20; now++)
        assert_true(is_replaced(&health, now, SECOND, 1));
}

static void replacing_pauses_while_new_connections_fare_no_better(void **state)
{
    (void)state;
    struct health health = {0};
    mono_t now = MINUTE;
    assert_true(is_replaced(&health, now, SECOND, 0));
    for (duration_t pause = SECOND; pause <= 16 * SECOND; pause *= 2) {
        assert_true(is_replaced(&health, now, now, 9));
        now += pause;
        assert_false(is_replaced(&health, now - 1, SECOND, 0));
    }
    now += 2 * MINUTE;
    assert_true(is_replaced(&health, now, now - SECOND, 0));
    assert_true(is_replaced(&health, now, now - SECOND, 0));
}

static void a_new_connection_that_did_well_causes_no_pause(void **state)
{
    (void)state;
    struct health health = {0};
    assert_true(is_replaced(&health, MINUTE, SECOND, 0));
    for (int i = 0; i < 3; i++)
        assert_true(is_replaced(&health, MINUTE + SECOND, MINUTE, 10));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_takes_failures_in_a_row),
        cmocka_unit_test(the_penalty_doubles_with_each_failed_trial),
        cmocka_unit_test(a_trial_that_never_ends_is_followed_by_another),
        cmocka_unit_test(every_old_connection_is_replaced),
        cmocka_unit_test(replacing_pauses_while_new_connections_fare_no_better),
        cmocka_unit_test(a_new_connection_that_did_well_causes_no_pause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
