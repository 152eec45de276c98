/*
 * When a finding appears and ends. It has no clock and knows no route: tell it what was seen, and
 * when. The same rules hold for every code.
 */
#pragma once

#include <stdbool.h>

#include "base/units.h"

/* A finding ends after this long with good signs and no bad ones. */
#define RECOVERY_TIME (10 * SECOND)
/* After this long with no sign of either kind, it is unconfirmed. */
#define CONFIRMATION_TIME MINUTE

/* Of `all` the calls that could have shown the fault, `bad` did. With none, nothing is known. */
struct signs {
    uint64_t bad, all;
};

/* The least that is a pattern, and not bad luck. Both must be reached. */
struct threshold {
    unsigned count, percent;
};

enum finding_state {
    FINDING_ABSENT,
    FINDING_SUSPECTED, /* bad signs, but too few so far */
    FINDING_ACTIVE,
    FINDING_UNCONFIRMED,
};

/* Zeroed is absent. */
struct life {
    enum finding_state state;
    struct signs signs; /* since it was suspected; once found, since it was last confirmed */
    mono_t last_bad;
    mono_t last_sign;
    mono_t good_since; /* NEVER unless it is recovering */
};

struct life_news {
    bool restarted; /* the signs before these no longer count */
    bool confirmed; /* these signs show the fault */
    bool ended;     /* it has been well from `good_since` on */
};

/* Call it at least once a second, with the signs since the last call. */
struct life_news life_observe(struct life *, struct threshold, struct signs, mono_t now);

static inline bool life_is_found(const struct life *life)
{
    return life->state == FINDING_ACTIVE || life->state == FINDING_UNCONFIRMED;
}
