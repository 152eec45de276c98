#include "pool/idle_estimate.h"

#include <stdlib.h>
#include <string.h>

#define ENOUGH_OBSERVATIONS 3
#define AT_ONCE (50 * MILLISECOND)
/* Younger than this, a close has some other cause, and acting on it would switch reuse off. */
#define SHORTEST_CLOSED (100 * MILLISECOND)
#define SHORTEST_LOST (250 * MILLISECOND)
#define ASSUMED_SAFE_AGE (750 * MILLISECOND)
#define FIRST_DOUBT (15 * MINUTE)
#define LONGEST_DOUBT (8 * HOUR)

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

void idle_estimate_note(struct idle_estimate *estimate, mono_t now, enum idle_fate fate,
                        duration_t age, bool used)
{
    if (fate == IDLE_OPEN) {
        /* Only the time since the last close counts, or an older connection would outweigh it. */
        age = now < estimate->silent_drops.until ? 0 : MIN(age, now - estimate->seen[0].at);
    } else if (fate == IDLE_CLOSED && age >= SHORTEST_CLOSED) {
        record(estimate, now, age);
        estimate->closed_at_age = estimate->survived_any = age;
        estimate->survived_used = MIN(estimate->survived_used, age);
    } else if (fate == IDLE_LOST && age >= SHORTEST_LOST) {
        /* It may have been dropped at any earlier age, without a word. */
        record(estimate, now, age);
        back_off(&estimate->silent_drops, now, FIRST_DOUBT, LONGEST_DOUBT);
        age = estimate->survived_used = estimate->survived_any = 0;
    }
    estimate->survived_any = MAX(estimate->survived_any, age);
    estimate->survived_used = MAX(estimate->survived_used, used ? age : 0);
}

duration_t idle_estimate_known_age(const struct idle_estimate *estimate, mono_t now, bool used,
                                   duration_t hinted, duration_t round_trip)
{
    duration_t assumed =
        hinted == NEVER || now < estimate->silent_drops.until ? ASSUMED_SAFE_AGE : hinted;
    if (estimate->closed_at_age)
        assumed = MIN(assumed, idle_safe_age(estimate->closed_at_age, round_trip));
    duration_t survived = used ? estimate->survived_used : estimate->survived_any;
    return MAX(assumed, idle_safe_age(survived, round_trip));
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
