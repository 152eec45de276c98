/*
 * Notices, from the ruleset's counters, that the host's firewall stops captured calls which it
 * would let out direct. Capture must then pause, or it would take apps offline.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

/* The SYNs that a part of the host's firewall has stopped. */
struct losses {
    int64_t known; /* those that are accounted for */
    bool had_more; /* at the last look */
};

/* Zeroed is none, for a ruleset that is new. */
struct obstacle {
    const char *cause; /* NULL if there is none */
    mono_t retry_at;
    uint32_t generation; /* of the host's ruleset, when capture paused */

    int64_t unanswered;
    struct losses calls, dials;
};

/* Call it at each beat. Returns `cause`. */
const char *obstacle_check(struct obstacle *, mono_t now);

/* Call it once capture has paused for a new cause. It holds until the firewall changes. */
void obstacle_hold(struct obstacle *, mono_t now);

/* Gives capture another try. */
static inline void obstacle_forget(struct obstacle *obstacle)
{
    obstacle->retry_at = 0;
}
