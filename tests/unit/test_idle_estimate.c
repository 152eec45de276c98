/* The idle-timeout estimator, on a fake clock. */
#include "unit.h"

#include "pool/idle_estimate.h"

struct learner {
    struct idle_estimate estimate;
    mono_t now;
};

static void see_close(struct learner *learner, duration_t age)
{
    learner->now += age + MINUTE;
    idle_estimate_closed(&learner->estimate, learner->now, age, true);
}

static void see_close_with_the_last(struct learner *learner, duration_t age)
{
    idle_estimate_closed(&learner->estimate, learner->now += MILLISECOND, age, true);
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

static void three_closes_convince_it(void **state)
{
    (void)state;
    struct learner learner = {0};
    see_close(&learner, 5020 * MILLISECOND);
    see_close(&learner, 5 * SECOND);
    assert_int_equal(belief(&learner), NEVER);
    see_close(&learner, 5010 * MILLISECOND);
    assert_int_equal(belief(&learner), 5 * SECOND);
}

static void the_least_patient_server_counts(void **state)
{
    (void)state;
    struct learner learner = {0};
    see_close(&learner, 30 * SECOND);
    see_close(&learner, 2 * SECOND);
    see_close(&learner, 30 * SECOND);
    for (int round = 0; round < 20; round++) {
        assert_int_equal(belief(&learner), 2 * SECOND);
        idle_estimate_witnessed(&learner.estimate, learner.now += MINUTE,
                                (round % 3 ? 30 : 2) * SECOND);
    }
}

static void restarts_teach_nothing(void **state)
{
    (void)state;
    struct learner fresh = {0};
    struct learner taught = having_seen_three(30 * SECOND);
    for (int restart = 0; restart < 5; restart++) {
        see_close(&fresh, 3 * SECOND);
        see_close(&taught, 3 * SECOND);
        for (duration_t age = SECOND; age < 9 * SECOND; age += SECOND) {
            see_close_with_the_last(&fresh, age);
            see_close_with_the_last(&taught, age);
        }
        assert_int_equal(belief(&fresh), NEVER);
        assert_int_equal(belief(&taught), 30 * SECOND);
    }
}

static void a_restart_that_takes_its_time_teaches_nothing(void **state)
{
    (void)state;
    struct learner learner = {.now = HOUR};
    mono_t end_of_burst = learner.now - 3 * SECOND;
    for (int closes = 0; closes < 30; closes++) {
        learner.now += 10 * MILLISECOND;
        idle_estimate_closed(&learner.estimate, learner.now, learner.now - end_of_burst, true);
    }
    assert_int_equal(belief(&learner), NEVER);

    /* Just as many, just as fast, but each at the same age. */
    for (int closes = 0; closes < 30; closes++)
        idle_estimate_closed(&learner.estimate, learner.now += 10 * MILLISECOND, 3 * SECOND, true);
    assert_int_equal(belief(&learner), 3 * SECOND);
}

static void a_crowd_of_one_age_counts_once_that_age_recurs(void **state)
{
    (void)state;
    struct learner learner = {0};
    for (int burst = 0; burst < 3; burst++) {
        assert_int_equal(belief(&learner), NEVER);
        see_close(&learner, SECOND);
        for (int others = 0; others < 9; others++)
            see_close_with_the_last(&learner, SECOND);
    }
    assert_int_equal(belief(&learner), SECOND);
}

static void a_close_before_an_outage_is_taken_back(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(30 * SECOND);
    see_close(&learner, SECOND);
    assert_int_equal(belief(&learner), SECOND);
    idle_estimate_outage(&learner.estimate, learner.now + SECOND);
    assert_int_equal(belief(&learner), 30 * SECOND);
}

static void it_rises_on_the_word_of_witnesses(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(SECOND);
    int retirements = 0;
    for (; belief(&learner) == SECOND && retirements < 100; retirements++) {
        if (idle_estimate_wants_witness(&learner.estimate))
            idle_estimate_witnessed(&learner.estimate, learner.now += MINUTE, 3 * SECOND);
    }
    assert_int_equal(belief(&learner), 3 * SECOND);
    assert_in_range(retirements, 4, 8);
}

static void it_outlives_a_quiet_spell_and_then_lapses_into_suspicion(void **state)
{
    (void)state;
    struct learner learner = having_seen_three(SECOND);
    learner.now += HOUR;
    assert_int_equal(belief(&learner), SECOND);
    learner.now += IDLE_ESTIMATE_LIFETIME;
    assert_int_equal(belief(&learner), NEVER);
    assert_int_equal(idle_estimate_suspicion(&learner.estimate, learner.now), SECOND);
    assert_int_equal(idle_estimate_suspicion(&learner.estimate, learner.now + 48 * HOUR), NEVER);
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
        cmocka_unit_test(three_closes_convince_it),
        cmocka_unit_test(the_least_patient_server_counts),
        cmocka_unit_test(restarts_teach_nothing),
        cmocka_unit_test(a_restart_that_takes_its_time_teaches_nothing),
        cmocka_unit_test(a_crowd_of_one_age_counts_once_that_age_recurs),
        cmocka_unit_test(a_close_before_an_outage_is_taken_back),
        cmocka_unit_test(it_rises_on_the_word_of_witnesses),
        cmocka_unit_test(it_outlives_a_quiet_spell_and_then_lapses_into_suspicion),
        cmocka_unit_test(it_never_switches_reuse_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
