/* When a finding appears and ends, on a fake clock that ticks once a second. */
#include "unit.h"

#include "doctor/findings/life.h"

static const struct threshold three_and_a_tenth = {.count = 3, .percent = 10};

struct rig {
    struct life life;
    mono_t now;
    unsigned appearances, ends;
};

/* Each of these seconds has `all` calls, of which `bad` show the fault. */
static void pass(struct rig *rig, unsigned seconds, uint64_t bad, uint64_t all)
{
    for (unsigned i = 0; i < seconds; i++) {
        rig->now += SECOND;
        bool was_found = life_is_found(&rig->life);
        struct life_news news =
            life_observe(&rig->life, three_and_a_tenth, (struct signs){bad, all}, rig->now);
        rig->appearances += news.confirmed && !was_found;
        rig->ends += news.ended;
    }
}

static struct rig failing(void)
{
    struct rig rig = {.now = HOUR};
    pass(&rig, 1, 100, 100);
    assert_int_equal(rig.life.state, FINDING_ACTIVE);
    return rig;
}

static void test_a_long_good_past_does_not_delay_it(void **state)
{
    (void)state;
    struct rig rig = {0};
    pass(&rig, 600, 1, 1000);
    assert_int_equal(rig.appearances, 0);
    pass(&rig, 1, 100, 1000);
    assert_int_equal(rig.life.state, FINDING_ACTIVE);
}

static void test_signs_add_up_on_a_quiet_route(void **state)
{
    (void)state;
    struct rig rig = {0};
    for (unsigned call = 0; call < 3; call++) {
        assert_int_equal(rig.appearances, 0);
        pass(&rig, 40, 0, 0);
        pass(&rig, 1, 1, 1);
    }
    assert_int_equal(rig.appearances, 1);
}

static void test_signs_far_apart_do_not_add_up(void **state)
{
    (void)state;
    struct rig by_time = {0};
    struct rig by_calls = {0};
    for (unsigned call = 0; call < 10; call++) {
        pass(&by_time, 1, 1, 1);
        pass(&by_time, 61, 0, 0);
        pass(&by_calls, 1, 1, 1);
        pass(&by_calls, 4, 0, 5);
    }
    assert_int_equal(by_time.appearances + by_calls.appearances, 0);
}

static void test_it_ends_after_ten_good_seconds(void **state)
{
    (void)state;
    struct rig rig = failing();
    mono_t recovered = rig.now + SECOND;
    pass(&rig, 10, 0, 100);
    assert_int_equal(rig.life.state, FINDING_ACTIVE);
    pass(&rig, 1, 0, 100);
    assert_int_equal(rig.ends, 1);
    assert_int_equal(rig.life.good_since, recovered);
}

static void test_the_usual_few_failures_do_not_keep_it(void **state)
{
    (void)state;
    struct rig rig = failing();
    pass(&rig, 600, 1000, 1000);
    pass(&rig, 11, 20, 1000);
    assert_int_equal(rig.ends, 1);
}

static void test_a_fault_that_comes_and_goes_is_one_finding(void **state)
{
    (void)state;
    struct rig rig = failing();
    for (unsigned round = 0; round < 20; round++) {
        pass(&rig, 9, 0, 100);
        pass(&rig, 1, 100, 100);
    }
    assert_int_equal(rig.appearances, 1);
    assert_int_equal(rig.ends, 0);
}

static void test_a_fault_near_the_threshold_is_one_finding(void **state)
{
    (void)state;
    struct rig rig = failing();
    for (unsigned round = 0; round < 20; round++) {
        pass(&rig, 30, 8, 100);
        pass(&rig, 1, 11, 100);
    }
    assert_int_equal(rig.appearances, 1);
    assert_int_equal(rig.ends, 0);
}

static void test_a_minute_without_calls_leaves_it_unconfirmed(void **state)
{
    (void)state;
    struct rig rig = failing();
    pass(&rig, 59, 0, 0);
    assert_int_equal(rig.life.state, FINDING_ACTIVE);
    pass(&rig, 1, 0, 0);
    assert_int_equal(rig.life.state, FINDING_UNCONFIRMED);
    pass(&rig, 3600, 0, 0);
    assert_int_equal(rig.life.state, FINDING_UNCONFIRMED);
    assert_int_equal(rig.ends, 0);
}

static void test_the_next_call_settles_an_unconfirmed_finding(void **state)
{
    (void)state;
    struct rig down = failing();
    pass(&down, 100, 0, 0);
    struct rig back = down;

    pass(&down, 1, 1, 1);
    assert_int_equal(down.life.state, FINDING_ACTIVE);
    assert_int_equal(down.appearances, 1);

    pass(&back, 1, 0, 1);
    assert_int_equal(back.life.state, FINDING_UNCONFIRMED);
    pass(&back, 10, 0, 0);
    assert_int_equal(back.ends, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_long_good_past_does_not_delay_it),
        cmocka_unit_test(test_signs_add_up_on_a_quiet_route),
        cmocka_unit_test(test_signs_far_apart_do_not_add_up),
        cmocka_unit_test(test_it_ends_after_ten_good_seconds),
        cmocka_unit_test(test_the_usual_few_failures_do_not_keep_it),
        cmocka_unit_test(test_a_fault_that_comes_and_goes_is_one_finding),
        cmocka_unit_test(test_a_fault_near_the_threshold_is_one_finding),
        cmocka_unit_test(test_a_minute_without_calls_leaves_it_unconfirmed),
        cmocka_unit_test(test_the_next_call_settles_an_unconfirmed_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
