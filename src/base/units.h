/* Time and counts, and the values that stand for `off`. */
#pragma once

#include <limits.h>
#include <stdint.h>

typedef int64_t mono_t;     /* microseconds on the monotonic clock */
typedef int64_t duration_t; /* microseconds */

#define MILLISECOND ((duration_t)1000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)

/* A time or duration that never comes; small enough to add to another without overflow. */
#define NEVER (INT64_MAX / 4)
/* A count with no limit. */
#define UNLIMITED UINT_MAX

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

static inline double to_seconds(duration_t duration)
{
    return (double)duration / (double)SECOND;
}
