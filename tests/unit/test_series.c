/* The packed hour of history. */
#include "unit.h"

#include "doctor/series.h"

static struct step read_one(const struct series *series, uint64_t number)
{
    struct step step;
    series_read(series, number, 1, &step);
    return step;
}

static uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed;
}

static void test_the_last_hour_reads_back_exactly(void **state)
{
    (void)state;
    enum {
        STEPS = 3 * STEPS_KEPT,
        FIRST = STEPS - 1 - STEPS_KEPT
    };
    static struct step written[STEPS], read[STEPS_KEPT + 1];
    struct series series = {0};
    uint64_t seed = 1;
    for (size_t number = 0; number < STEPS; number++) {
        bool quiet = number > 0 && next_random(&seed) >> 62 != 0;
        for (size_t i = 0; i < SERIES_COUNT; i++) {
            uint64_t bits = next_random(&seed);
            uint64_t resting = quiet && i >= SERIES_LEASED ? written[number - 1].values[i] : 0;
            written[number].values[i] = quiet ? resting : bits >> (bits >> 58);
        }
        series_add(&series, number, &written[number]);
    }
    series_read(&series, FIRST, COUNT_OF(read), read);
    assert_memory_equal(read, &written[FIRST], sizeof(read));
    series_clear(&series);
}

static void test_a_quiet_route_takes_no_memory(void **state)
{
    (void)state;
    struct series series = {0};
    series_add(&series, 0, &(struct step){0});
    assert_null(series.packed);

    series_add(&series, 1, &(struct step){.values[SERIES_REQUESTS] = 7});
    for (uint64_t number = 2; number <= STEPS_KEPT + 1; number++)
        series_add(&series, number, &(struct step){0});
    assert_int_equal(read_one(&series, 1).values[SERIES_REQUESTS], 7);
    series_add(&series, STEPS_KEPT + 2, &(struct step){0});
    assert_null(series.packed);
}

static void test_an_idle_connection_shows_for_as_long_as_it_stays(void **state)
{
    (void)state;
    struct series series = {0};
    for (uint64_t number = 0; number < 2 * STEPS_KEPT; number++)
        series_add(&series, number, &(struct step){.values[SERIES_AVAILABLE] = 2});
    assert_in_range(series.size, 1, 20);
    assert_int_equal(read_one(&series, 2 * STEPS_KEPT - 1).values[SERIES_AVAILABLE], 2);
    series_clear(&series);
}

static void test_300_busy_routes_fit_in_4_mib(void **state)
{
    (void)state;
    struct step busy;
    for (size_t i = 0; i < SERIES_COUNT; i++)
        busy.values[i] = 10000;
    busy.values[SERIES_WAIT] = busy.values[SERIES_RESPONSE] = MINUTE;
    struct series series = {0};
    for (uint64_t number = 1000000; number < 1000000 + 3 * STEPS_KEPT; number++)
        series_add(&series, number, &busy);
    assert_in_range(300 * series.size, 1, 4 * MIB);
    series_clear(&series);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_last_hour_reads_back_exactly),
        cmocka_unit_test(test_a_quiet_route_takes_no_memory),
        cmocka_unit_test(test_an_idle_connection_shows_for_as_long_as_it_stays),
        cmocka_unit_test(test_300_busy_routes_fit_in_4_mib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
