#include "doctor/recorder.h"

_Static_assert(SERIES_5XX - SERIES_2XX + 1 == STATUS_CLASSES, "a series for each class");

static void keep_peaks(struct step *step, struct pool_gauges gauges)
{
    uint64_t *values = step->values;
    values[SERIES_LEASED] = MAX(values[SERIES_LEASED], gauges.leased);
    values[SERIES_AVAILABLE] = MAX(values[SERIES_AVAILABLE], gauges.available);
    values[SERIES_PENDING] = MAX(values[SERIES_PENDING], gauges.pending);
}

void recorder_add(struct recorder *recorder, const struct tally *news, struct pool_gauges peaks)
{
    struct period *open = &recorder->open;
    uint64_t *values = open->step.values;
    values[SERIES_REQUESTS] += news->requests;
    values[SERIES_TUNNELS] += news->tunnels;
    values[SERIES_REUSED] += news->reused;
    values[SERIES_OPENED] += news->opened;
    values[SERIES_ERRORS] += news->errors;
    for (size_t i = 0; i < STATUS_CLASSES; i++)
        values[SERIES_2XX + i] += news->responses[i];
    values[SERIES_429] += news->rate_limited;
    values[SERIES_WAIT] += news->wait_time;
    values[SERIES_RESPONSE] += news->attempt_time;
    open->waits += news->waits;
    open->attempts += news->attempts;
    keep_peaks(&open->step, peaks);
}

static uint64_t mean_with(uint64_t time, uint64_t count, struct unfinished unfinished)
{
    count += unfinished.count;
    return count > 0 ? 1 + (time + (uint64_t)unfinished.total) / count : 0;
}

static struct step step_of(const struct recorder *recorder, struct period period)
{
    uint64_t *values = period.step.values;
    values[SERIES_WAIT] = mean_with(values[SERIES_WAIT], period.waits, recorder->waiting);
    values[SERIES_RESPONSE] =
        mean_with(values[SERIES_RESPONSE], period.attempts, recorder->answering);
    return period.step;
}

struct step recorder_step(const struct recorder *recorder)
{
    return step_of(recorder, recorder->open);
}

/* Rounds up, so that a lone call stays until its step has passed. */
static uint64_t share(uint64_t whole, duration_t part)
{
    return (whole * (uint64_t)(part / MILLISECOND) + STEP_TIME / MILLISECOND - 1) /
           (STEP_TIME / MILLISECOND);
}

/* The time of the part of a period's calls that share() keeps. */
static uint64_t share_of_time(uint64_t time, uint64_t count, duration_t part)
{
    return (uint64_t)mean_time(time, count) * share(count, part);
}

struct step recorder_recent(const struct recorder *recorder, duration_t elapsed)
{
    const struct period *previous = &recorder->previous;
    const uint64_t *earlier = previous->step.values;
    duration_t overlap = MAX(STEP_TIME - elapsed, 0);
    struct period recent = recorder->open;
    uint64_t *values = recent.step.values;
    for (size_t i = 0; i < SERIES_WAIT; i++)
        values[i] += share(earlier[i], overlap);
    values[SERIES_WAIT] += share_of_time(earlier[SERIES_WAIT], previous->waits, overlap);
    values[SERIES_RESPONSE] += share_of_time(earlier[SERIES_RESPONSE], previous->attempts, overlap);
    recent.waits += share(previous->waits, overlap);
    recent.attempts += share(previous->attempts, overlap);
    values[SERIES_LEASED] = values[SERIES_AVAILABLE] = values[SERIES_PENDING] = 0;
    return step_of(recorder, recent);
}

void recorder_advance(struct recorder *recorder, struct pool_gauges gauges)
{
    recorder->previous = recorder->open;
    recorder->open = (struct period){0};
    keep_peaks(&recorder->open.step, gauges);
}
