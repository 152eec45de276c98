/* Policy: when a route that is short of min_idle dials. */
#pragma once

#include "base/memory.h"
#include "pool/limits.h"

#define FIRST_PAUSE (250 * MILLISECOND)
#define LONGEST_PAUSE (30 * SECOND)
#define LONGEST_LEAD (2 * SECOND)
#define SHORT_LEASE (100 * MILLISECOND)

struct warming {
    bool on;
    mono_t short_since; /* 0 while the route has enough ready connections */
    duration_t pause;   /* after `failed_at`; 0 for none */
    mono_t failed_at;
};

/* A connection was opened in vain. The pause doubles, unless the last one ended long ago. */
static inline void warming_back_off(struct warming *warming, mono_t now)
{
    mono_t resumed = warming->failed_at + warming->pause;
    if (now < resumed)
        return;
    duration_t doubled = now < resumed + LONGEST_PAUSE ? 2 * warming->pause : 0;
    warming->pause = MIN(MAX(doubled, FIRST_PAUSE), LONGEST_PAUSE);
    warming->failed_at = now;
}

/* When to dial. A connection on a short lease is back before its replacement would be ready. */
static inline mono_t warming_due(const struct warming *warming, bool any_leased)
{
    return MAX(warming->failed_at + warming->pause,
               warming->short_since + (any_leased ? SHORT_LEASE : 0));
}

/* When a connection that lasts from `start` to `end` stops counting, so that it is replaced. */
static inline mono_t warming_replace_at(mono_t start, mono_t end)
{
    return end == NEVER ? NEVER : end - MIN((end - start) / 4, LONGEST_LEAD);
}
