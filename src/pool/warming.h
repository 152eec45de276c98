/* Policy: when a route that is short of min_idle dials. */
#pragma once

#include <stdbool.h>

#include "pool/backoff.h"

#define FIRST_PAUSE (250 * MILLISECOND)
#define LONGEST_PAUSE (30 * SECOND)
#define LONGEST_LEAD (2 * SECOND)
#define SHORT_LEASE (100 * MILLISECOND)

struct warming {
    bool on;
    mono_t short_since; /* 0 while the route has enough ready connections */
    struct backoff pause;
};

/* A connection was opened in vain. */
static inline void warming_back_off(struct warming *warming, mono_t now)
{
    back_off(&warming->pause, now, FIRST_PAUSE, LONGEST_PAUSE);
}

/* When to dial. A connection on a short lease is back before its replacement would be ready. */
static inline mono_t warming_due(const struct warming *warming, bool any_leased)
{
    return MAX(warming->pause.until, warming->short_since + (any_leased ? SHORT_LEASE : 0));
}

/* When a connection that lasts from `start` to `end` stops counting, so that it is replaced. */
static inline mono_t warming_replace_at(mono_t start, mono_t end)
{
    return end == NEVER ? NEVER : end - MIN((end - start) / 4, LONGEST_LEAD);
}
