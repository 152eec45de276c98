#include "base/histogram.h"

const duration_t histogram_bounds[HISTOGRAM_BOUNDS] = {
    1 * MILLISECOND,    5 * MILLISECOND,   25 * MILLISECOND,  50 * MILLISECOND,
    100 * MILLISECOND,  250 * MILLISECOND, 500 * MILLISECOND, 1 * SECOND,
    2500 * MILLISECOND, 10 * SECOND,       60 * SECOND,
};

void histogram_record(struct histogram *histogram, duration_t duration)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->sum += (uint64_t)duration;
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (size_t bucket = 0; bucket <= HISTOGRAM_BOUNDS; bucket++)
        count += histogram->buckets[bucket];
    return count;
}
