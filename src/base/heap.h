/*
 * Alarms, earliest first. An alarm only ever moves earlier: its owner looks at the real deadline
 * when it rings, and sets it again. A deadline that keeps moving away therefore costs nothing.
 */
#pragma once

#include <stddef.h>

#include "base/units.h"

/* Zeroed is not set. */
struct alarm {
    mono_t at;
    size_t position; /* from 1 */
};

/* Zeroed is empty. */
struct heap {
    struct alarm **alarms;
    size_t len, capacity;
};

/* Makes the alarm ring at `at` or earlier. NEVER changes nothing. */
void heap_ring_by(struct heap *, struct alarm *, mono_t at);
void heap_cancel(struct heap *, struct alarm *);

/* Removes and returns an alarm that is due, or NULL. */
struct alarm *heap_pop_due(struct heap *, mono_t now);

static inline mono_t heap_earliest(const struct heap *heap)
{
    return heap->len ? heap->alarms[1]->at : NEVER;
}

void heap_clear(struct heap *);
