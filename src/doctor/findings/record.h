/*
 * What was seen of a fault while it lasted. A finding's evidence is written from this alone, and
 * never from the present: by the time that somebody reads it, the settings and symptoms may differ.
 */
#pragma once

#include "doctor/symptoms.h"

/* Zeroed is nothing. */
struct record {
    struct tally counted; /* from the first sign on */

    /* As of the latest sign. */
    struct pool_limits limits;
    unsigned max_total;
    struct failure failure; /* the upstream's latest; its type is ERROR_NONE if there was none */
    unsigned last_5xx;
    duration_t learned_idle_timeout;
    bool path_forgets; /* something on the way has dropped an idle connection in silence */
    enum close_reason usual_close;
    enum crowding crowding;

    /* Of the queue, for the kinds that are about one. */
    unsigned limit; /* that held it back */
    uint64_t queued;
    duration_t still_waiting; /* the time so far of the requests that were in it */
    unsigned most_wanted;     /* leased and pending together */

    /* What a kind saw at the worst moment, in its own words. NULL if it said nothing. */
    char *worst;
    uint64_t worst_size;
};

/* Takes in a look that shows the fault. */
void record_sign(struct record *, const struct symptoms *);
/* Keeps the words unless an earlier moment had a larger `size`, or they are empty. Empties them. */
void record_moment(struct record *, uint64_t size, struct buf *words);
void record_clear(struct record *);

static inline const char *record_worst(const struct record *record)
{
    return record->worst ? record->worst : "";
}
