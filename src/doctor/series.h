/*
 * An hour of figures, in steps. A step takes about 25 bytes,
 * and one in which nothing happened takes none.
 */
#pragma once

#include "base/buf.h"
#include "base/units.h"

#define STEP_TIME (10 * SECOND)
#define STEPS_KEPT ((uint64_t)(HOUR / STEP_TIME))

enum series_name {
    SERIES_REQUESTS,
    SERIES_TUNNELS,
    SERIES_REUSED,
    SERIES_OPENED,
    SERIES_ERRORS,
    SERIES_2XX,
    SERIES_3XX,
    SERIES_4XX,
    SERIES_5XX,
    SERIES_429,
    SERIES_WAIT, /* the first of the mean times: microseconds plus 1, or 0 for none */
    SERIES_RESPONSE,
    SERIES_LEASED, /* the first of the gauges, which keep their value through a quiet step */
    SERIES_AVAILABLE,
    SERIES_PENDING,
    SERIES_COUNT,
};

extern const char *const series_names[SERIES_COUNT];

struct step {
    uint64_t values[SERIES_COUNT];
};

/* Zeroed is empty. */
struct series {
    uint8_t *packed;
    uint32_t size;
    uint32_t last; /* where the last step begins */
};

/* Whether nothing happened in a step, so that the one before tells all about it. */
bool step_is_quiet_after(const struct step *, const struct step *before);

/* The step, together with what the series has under its number: an upgrade splits a step in two. */
struct step series_join(const struct series *, uint64_t number, struct step);
/* Numbers must not fall. Drops the steps that are now more than STEPS_KEPT behind. */
void series_add(struct series *, uint64_t number, const struct step *);
/* Fills in `count` steps, from the one numbered `first`. */
void series_read(const struct series *, uint64_t first, size_t count, struct step *steps);
void series_clear(struct series *);
