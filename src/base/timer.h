/*
 * Timers, earliest first. A timer only ever moves earlier: its owner looks at the real deadline
 * when it fires, and sets it again. A deadline that keeps moving away therefore costs nothing.
 */
#pragma once

#include <stddef.h>

#include "base/units.h"

/* Zeroed is not set. */
struct timer {
    mono_t at;
    size_t position; /* from 1 */
};

/* Zeroed is empty. */
struct timers {
    struct timer **heap;
    size_t len, capacity;
};

/* Makes the timer fire at `at` or earlier. NEVER changes nothing. */
void timer_set_by(struct timers *, struct timer *, mono_t at);
void timer_cancel(struct timers *, struct timer *);

/* Removes and returns a timer that is due, or NULL. */
struct timer *timers_pop_due(struct timers *, mono_t now);

static inline mono_t timers_earliest(const struct timers *timers)
{
    return timers->len ? timers->heap[1]->at : NEVER;
}

void timers_clear(struct timers *);
