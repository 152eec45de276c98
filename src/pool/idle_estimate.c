#include "pool/idle_estimate.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define ENOUGH_OBSERVATIONS 3
#define ENOUGH_SURVIVALS 4
#define WITNESS_EVERY 4
#define AT_ONCE (50 * MILLISECOND)
#define OUTAGE_WINDOW (5 * SECOND)

/* Younger than this, a close has some other cause, and acting on it would switch reuse off. */
#define SHORTEST_ANNOUNCED (100 * MILLISECOND)
#define SHORTEST_UNANNOUNCED (250 * MILLISECOND)

/* No witness can check an unannounced timeout, so replayable requests get to test it sooner. */
#define UNANNOUNCED_LIFETIME (15 * MINUTE)
#define SUSPICION_LIFETIME (24 * HOUR)

static bool ages_agree(duration_t a, duration_t b)
{
    return labs(a - b) <= MAX(a, b) / 5 + 20 * MILLISECOND;
}

/* A crowd at one age may be a restart after a burst, so it counts only if that age recurs. */
static bool is_credible(const struct idle_estimate *estimate, const struct idle_observation *one)
{
    for (unsigned i = 0; one->crowded && i < estimate->count; i++) {
        if (&estimate->seen[i] != one && ages_agree(estimate->seen[i].age, one->age))
            return true;
    }
    return !one->crowded;
}

static void conclude(struct idle_estimate *estimate, mono_t now)
{
    duration_t lowest = NEVER;
    unsigned credible = 0;
    for (unsigned i = 0; i < estimate->count; i++) {
        if (is_credible(estimate, &estimate->seen[i])) {
            credible++;
            lowest = MIN(lowest, estimate->seen[i].age);
        }
    }
    if (!estimate->convinced_at && credible >= ENOUGH_OBSERVATIONS)
        estimate->convinced_at = now;
    estimate->timeout = estimate->convinced_at && credible > 0 ? lowest : 0;

    mono_t last_seen = 0;
    estimate->announced = false;
    for (unsigned i = 0; i < estimate->count; i++) {
        if (ages_agree(estimate->seen[i].age, lowest)) {
            estimate->announced |= estimate->seen[i].announced;
            last_seen = estimate->seen[i].at;
        }
    }
    estimate->lapses =
        last_seen + (estimate->announced ? IDLE_ESTIMATE_LIFETIME : UNANNOUNCED_LIFETIME);
}

static void record(struct idle_estimate *estimate, struct idle_observation observation)
{
    while (estimate->count == IDLE_OBSERVATIONS ||
           (estimate->count > 0 && observation.at - estimate->seen[0].at > IDLE_ESTIMATE_LIFETIME))
        memmove(estimate->seen, estimate->seen + 1, --estimate->count * sizeof(observation));
    estimate->seen[estimate->count++] = observation;
    estimate->survivals = 0;
    conclude(estimate, observation.at);
}

static void take_back_since(struct idle_estimate *estimate, mono_t since, mono_t now)
{
    while (estimate->count > 0 && estimate->seen[estimate->count - 1].at >= since)
        estimate->count--;
    if (estimate->convinced_at >= since)
        estimate->convinced_at = 0;
    conclude(estimate, now);
}

void idle_estimate_closed(struct idle_estimate *estimate, mono_t now, duration_t age,
                          bool announced)
{
    bool follows_another = estimate->last_close && now - estimate->last_close <= AT_ONCE;
    estimate->last_close = now;
    if (follows_another && estimate->restarting)
        return;
    estimate->restarting = age < SHORTEST_ANNOUNCED;

    struct idle_observation *last = estimate->count ? &estimate->seen[estimate->count - 1] : NULL;
    /* A restart may take a while over connections that a timeout would have closed together. */
    bool idled_together = last && labs((now - age) - (last->at - last->age)) <= AT_ONCE;
    if (last && (now - last->at <= AT_ONCE || (follows_another && idled_together))) {
        /* A timeout closes connections of one age together; a restart, those of every age. */
        struct idle_observation crowd = {MIN(age, last->age), last->at, last->announced, true};
        estimate->restarting |= !ages_agree(age, last->age);
        take_back_since(estimate, last->at, now);
        if (!estimate->restarting)
            record(estimate, crowd);
    } else if (age >= (announced ? SHORTEST_ANNOUNCED : SHORTEST_UNANNOUNCED)) {
        record(estimate, (struct idle_observation){age, now, announced, false});
    }
}

void idle_estimate_outage(struct idle_estimate *estimate, mono_t now)
{
    const struct idle_observation *last =
        estimate->count ? &estimate->seen[estimate->count - 1] : NULL;
    if (!last || now - last->at > OUTAGE_WINDOW)
        return;
    /* A close at an age seen before was the timeout after all. */
    for (const struct idle_observation *earlier = estimate->seen; earlier < last; earlier++) {
        if (ages_agree(earlier->age, last->age))
            return;
    }
    take_back_since(estimate, last->at, now);
}

duration_t idle_estimate_timeout(const struct idle_estimate *estimate, mono_t now)
{
    return estimate->timeout && now < estimate->lapses ? estimate->timeout : NEVER;
}

duration_t idle_estimate_suspicion(const struct idle_estimate *estimate, mono_t now)
{
    return idle_estimate_timeout(estimate, now - SUSPICION_LIFETIME);
}

bool idle_estimate_wants_witness(struct idle_estimate *estimate)
{
    if (!estimate->announced)
        return false;
    return estimate->survivals > 0 || ++estimate->retired_unwatched % WITNESS_EVERY == 0;
}

static bool outlives(const struct idle_estimate *estimate, duration_t age)
{
    return estimate->timeout && age > estimate->timeout && !ages_agree(age, estimate->timeout);
}

void idle_estimate_survived(struct idle_estimate *estimate, mono_t now, duration_t age)
{
    if (!outlives(estimate, age))
        return;
    estimate->shortest_survival = estimate->survivals ? MIN(estimate->shortest_survival, age) : age;
    /* One survivor may only have met the more patient of several servers behind the name. */
    if (++estimate->survivals < ENOUGH_SURVIVALS)
        return;
    estimate->count = estimate->survivals = 0;
    if (estimate->shortest_survival == NEVER)
        conclude(estimate, now);
    else
        record(estimate, (struct idle_observation){estimate->shortest_survival, now,
                                                   estimate->announced, false});
}

void idle_estimate_witnessed(struct idle_estimate *estimate, mono_t now, duration_t age)
{
    if (outlives(estimate, age))
        idle_estimate_survived(estimate, now, age);
    else
        idle_estimate_closed(estimate, now, age, true);
}

duration_t idle_safe_age(duration_t timeout, duration_t round_trip)
{
    if (timeout == NEVER)
        return NEVER;
    duration_t margin = MAX(MIN(timeout / 4, SECOND), 2 * round_trip);
    return MAX(timeout - margin, timeout / 4);
}
