/* Whether capture is at work, as far as `keepwarm capture` has told the daemon. */
#pragma once

#include "proxy/proxy.h"

struct capture_status {
    bool is_on;               /* in the settings */
    const char *pause_reason; /* why new connections go direct, or NULL if they do not */
    mono_t paused_since;
};

struct capture_status capture_status(const struct proxy *);
