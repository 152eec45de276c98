/* The time of day, which is only ever shown. Everything is timed on the monotonic clock. */
#pragma once

#include <time.h>

#include "base/units.h"

typedef int64_t wall_t; /* microseconds since 1970; 0 for none */

static inline wall_t wall_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}
