/* The estimate of an upstream's idle timeout, on a fake clock. */
#include "unit.h"

#include "pool/idle_estimate.h"

struct learner {
    struct idle_estimate estimate;
    mono_t now;
};

static void see_close(struct learner *learner, duration_t age)
{
    learner->now += age + MINUTE;
    idle_estimate_note(&learner->estimate, learner->now, IDLE_CLOSED, age, true);
}

/* Thirty connections close, 10 ms apart. */
static void see_crowd(struct learner *learner, duration_t age)
{
    see_close(learner, age);
    for (int i = 1; i < 30; i++)
        idle_estimate_note(&learner->estimate, learner->now += 10 * MILLISECOND, IDLE_CLOSED, age,
                           true);
}

static struct learner having_seen_three(duration_t age)
{
    struct learner learner = {0};
    for (int i = 0; i < 3; i++)
        see_close(&learner, age);
    return learner;
}

static duration_t belief(const struct learner *learner)
{
    return idle_estimate_timeout(&learner->estimate, learner->now);
}

static void it_is_the_lowest_of_at_least_three_closes(void **state)
{
    (void)state;
    struct learner learner = {0};
    see_close(&learner, 30 * SECOND);
    see_close(&learner, 2 * SECOND);
    assert_int_equal(belief(&learner), NEVER);
    for (int round = 1; round < 20; round++) {
        see_close(&learner, (round % 3 ? 30 : 2) * SECOND);
        assert_int_equal(belief(&learner), 2 * SECOND);
    }
}

static void restarts_teach_nothing(void **state)
{
    (void)state;
    struct learner fresh = {0};
    for (duration_t age = SECOND; age < 20 * SECOND; age *= 2) {
        see_crowd(&fresh, age);
        assert_int_equal(belief(&fresh), NEVER);
    }
    struct learner taught = having_seen_three(30 * SECOND);
    see_crowd(&taught, SECOND);
    assert_int_equal(belief(&taught), 30 * SECOND);
}

static void a_crowd_counts_as_one_close_if_its_age_recurs(void **state)
{
    (void)state;
    struct learner learner = {0};
    for (int burst = 0; burst < 3; burst++) {
        assert_int_equal(belief(&learner), NEVER);
        see_crowd(&learner, SECOND);
    }
    assert_int_equal(belief(&learner), SECOND);
}

static void a_probe_that_ends_early_teaches_nothing(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(5 * SECOND);
    idle_estimate_probed(&learner.estimate, learner.now += MINUTE, 4 * SECOND);
    assert_int_equal(belief(&learner), 5 * SECOND);
}

static void it_outlives_a_quiet_hour_and_then_lapses(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(SECOND);
    learner.now += HOUR;
    assert_int_equal(belief(&learner), SECOND);
    learner.now += HOUR;
    assert_int_equal(belief(&learner), NEVER);
    see_close(&learner, MINUTE);
    assert_int_equal(belief(&learner), NEVER);
}

static void it_never_switches_reuse_off(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(5 * MILLISECOND);
    assert_int_equal(belief(&learner), NEVER);
    assert_int_equal(idle_safe_age(SECOND, 0), 750 * MILLISECOND);
    assert_int_equal(idle_safe_age(MINUTE, 0), 59 * SECOND);
    assert_int_equal(idle_safe_age(SECOND, 200 * MILLISECOND), 600 * MILLISECOND);
    assert_int_equal(idle_safe_age(SECOND, MINUTE), 250 * MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_the_lowest_of_at_least_three_closes),
        cmocka_unit_test(restarts_teach_nothing),
        cmocka_unit_test(a_crowd_counts_as_one_close_if_its_age_recurs),
        cmocka_unit_test(a_probe_that_ends_early_teaches_nothing),
        cmocka_unit_test(it_outlives_a_quiet_hour_and_then_lapses),
        cmocka_unit_test(it_never_switches_reuse_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
