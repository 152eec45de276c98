/* Durations, counted in fixed buckets. Zeroed is empty. */
#pragma once

#include <stddef.h>

#include "base/units.h"

#define HISTOGRAM_BOUNDS 11

/* The inclusive upper bound of each bucket but the last, which takes the rest. */
extern const duration_t histogram_bounds[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t buckets[HISTOGRAM_BOUNDS + 1]; /* not cumulative */
    uint64_t sum;                           /* microseconds */
};

void histogram_record(struct histogram *, duration_t);
uint64_t histogram_count(const struct histogram *);
