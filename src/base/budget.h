/*
 * One bound on the memory that all requests hold: their buffers, and what HTTP/2 peers may still
 * send. Nobody waits for it. Instead each takes less as it fills, so that those who have stalled
 * with a large share can't shut out the others.
 *
 *   up to 1/2   everybody takes what is fastest
 *   up to 3/4   reads and windows are small, and a large head must come in one piece
 *   up to all   reads are smaller still, and a large head is refused
 *   beyond      every new request is refused
 */
#pragma once

#include <stdbool.h>

#include "base/memory.h"
#include "base/units.h"

#define SMALL_SHARE (4 * KIB)

struct budget {
    size_t used, limit;
};

/* What is left of the first half, for one who would give back `own`. */
static inline size_t budget_spare(const struct budget *budget, size_t own)
{
    size_t others = budget->used - MIN(own, budget->used);
    return budget->limit / 2 - MIN(others, budget->limit / 2);
}

static inline bool budget_is_tight(const struct budget *budget)
{
    return budget->used >= budget->limit / 2;
}

static inline bool budget_is_nearly_spent(const struct budget *budget)
{
    return budget->used >= budget->limit / 4 * 3;
}

/* How much of `wanted` one buffer may take on. It is never 0, so everybody can go on. */
static inline size_t budget_allowance(const struct budget *budget, size_t wanted)
{
    if (!budget_is_tight(budget))
        return wanted;
    return MIN(wanted, budget_is_nearly_spent(budget) ? SMALL_SHARE / 4 : SMALL_SHARE);
}

/* Whether to take a request whose head has this size. */
static inline bool budget_admits(const struct budget *budget, size_t size)
{
    return size <= SMALL_SHARE ? budget->used < budget->limit : !budget_is_nearly_spent(budget);
}
