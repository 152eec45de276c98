/* Policy: what a route's recent dials say about the next ones. */
#pragma once

#include "base/memory.h"
#include "pool/limits.h"

#define LATE_AFTER SECOND
#define SLOW_FAILURE (100 * MILLISECOND)
#define OUTAGE_FAILURES 3U

struct dial_health {
    unsigned failures;     /* in a row */
    duration_t late_after; /* a spare dial is hung at twice this age; 0 after a failure */
};

static inline void dial_health_succeeded(struct dial_health *health, duration_t took)
{
    *health = (struct dial_health){.late_after = MAX(LATE_AFTER, 2 * took)};
}

static inline void dial_health_failed(struct dial_health *health)
{
    *health = (struct dial_health){.failures = health->failures + 1, .late_after = 0};
}

/* A dial of this age was closed as hung. It may only have been slow, so the next gets longer. */
static inline void dial_health_gave_up(struct dial_health *health, duration_t age)
{
    health->late_after = MAX(LATE_AFTER, age);
}

/* Whether a request may rely on a spare dial. It accepts a late one if it can't start another. */
static inline bool dial_health_trusts(const struct dial_health *health, duration_t age,
                                      bool can_dial)
{
    return age < (can_dial ? 1 : 2) * health->late_after;
}

/* After a failure. Slow ones get only one round, of the `at_once` dials that the limits allow. */
static inline bool dial_health_is_outage(const struct dial_health *health, duration_t took,
                                         unsigned at_once)
{
    return health->failures >= MIN(OUTAGE_FAILURES, took >= SLOW_FAILURE ? at_once : UNLIMITED);
}
