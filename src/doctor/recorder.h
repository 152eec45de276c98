/* Turns looks at a route, or at the totals, into steps of history. */
#pragma once

#include "doctor/series.h"
#include "doctor/symptoms.h"

/* What the looks of one step add up to. Zeroed is nothing. */
struct period {
    struct step step; /* the mean times are sums here */
    uint64_t waits, attempts;
};

/* Zeroed is nothing. */
struct recorder {
    struct period open, previous;
    struct unfinished waiting, answering; /* at the last look */
};

void recorder_add(struct recorder *, const struct tally *news, struct pool_gauges peaks);

/* The open step so far. Its mean times include the calls that are still unfinished. */
struct step recorder_step(const struct recorder *);
/* The same for the last STEP_TIME, when the open step is `elapsed` old. It has no gauges. */
struct step recorder_recent(const struct recorder *, duration_t elapsed);

/* Opens the next step, which starts with these gauges. */
void recorder_advance(struct recorder *, struct pool_gauges);
