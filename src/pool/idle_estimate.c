#include "pool/idle_estimate.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define ENOUGH_OBSERVATIONS 3
#define AT_ONCE (50 * MILLISECOND)
/* Younger than this, a close has some other cause, and acting on it would switch reuse off. */
#define SHORTEST_ANNOUNCED (100 * MILLISECOND)
#define SHORTEST_UNANNOUNCED (250 * MILLISECOND)

static bool ages_agree(duration_t a, duration_t b)
{
    return labs(a - b) <= MAX(a, b) / 5 + 20 * MILLISECOND;
}

static void conclude(struct idle_estimate *estimate)
{
    const struct idle_observation *seen = estimate->seen;
    duration_t lowest = NEVER;
    unsigned count = 0;
    for (size_t i = 0; i < IDLE_OBSERVATIONS && seen[i].age; i++) {
        /* A crowd may be a restart, so it counts only if its age recurs. */
        bool counts = !seen[i].crowded;
        for (size_t other = 0; other < IDLE_OBSERVATIONS; other++)
            counts |= other != i && ages_agree(seen[other].age, seen[i].age);
        count += counts;
        lowest = counts ? MIN(lowest, seen[i].age) : lowest;
    }
    estimate->timeout = count >= ENOUGH_OBSERVATIONS && lowest != NEVER ? lowest : 0;
}

static void record(struct idle_estimate *estimate, mono_t now, duration_t age)
{
    struct idle_observation *seen = estimate->seen;
    if (now - seen->at >= IDLE_ESTIMATE_LIFETIME)
        memset(seen, 0, sizeof(estimate->seen));
    if (seen->age && now - seen->at <= AT_ONCE) {
        *seen = (struct idle_observation){MIN(age, seen->age), now, true};
    } else {
        memmove(seen + 1, seen, sizeof(estimate->seen) - sizeof(*seen));
        *seen = (struct idle_observation){age, now, false};
    }
    conclude(estimate);
}

void idle_estimate_closed(struct idle_estimate *estimate, mono_t now, duration_t age,
                          bool announced)
{
    if (age < (announced ? SHORTEST_ANNOUNCED : SHORTEST_UNANNOUNCED))
        return;
    estimate->announced |= announced;
    record(estimate, now, age);
}

void idle_estimate_probed(struct idle_estimate *estimate, mono_t now, duration_t age)
{
    if (estimate->timeout && age > estimate->timeout)
        record(estimate, now, age);
}

duration_t idle_safe_age(duration_t timeout, duration_t round_trip)
{
    duration_t margin = MAX(MIN(timeout / 4, SECOND), 2 * round_trip);
    return timeout == NEVER ? NEVER : MAX(timeout - margin, timeout / 4);
}
