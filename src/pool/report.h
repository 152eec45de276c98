/* The pool as its operator sees it. Most of that is declared in pool.h. */
#pragma once

#include "pool/pool.h"

/* Records the route's gauges, in its peaks and in the pool's sum. */
void report_route(struct pool *, struct pool_route *);

static inline void raise_peaks(struct pool_gauges *peaks, struct pool_gauges now)
{
    *peaks =
        (struct pool_gauges){MAX(peaks->leased, now.leased), MAX(peaks->available, now.available),
                             MAX(peaks->pending, now.pending)};
}
