/* A pause that doubles while a fault keeps coming back. */
#pragma once

#include "base/memory.h"
#include "base/units.h"

/* Zeroed is no pause. */
struct backoff {
    mono_t until;
    duration_t length;
};

/* A fault during the pause changes nothing. One that comes long after it starts from `first`. */
static inline void back_off(struct backoff *pause, mono_t now, duration_t first, duration_t longest)
{
    if (now < pause->until)
        return;
    pause->length = MIN(MAX(now < pause->until + longest ? 2 * pause->length : 0, first), longest);
    pause->until = now + pause->length;
}
