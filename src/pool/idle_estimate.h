/* Policy: how long an upstream lets a connection idle, from what became of earlier ones. */
#pragma once

#include "pool/limits.h"

#define IDLE_OBSERVATIONS 5
#define IDLE_ESTIMATE_LIFETIME (2 * HOUR)

/* Zeroed knows nothing. */
struct idle_estimate {
    struct idle_observation {
        duration_t age;
        mono_t at;
        bool crowded;          /* several closed at once, as they also do in a restart */
    } seen[IDLE_OBSERVATIONS]; /* newest first; an age of 0 marks the unused */
    duration_t timeout;        /* the lowest age, once there are three; 0 until then */
    bool announced;            /* closes come by themselves, so a probe can see them */
};

/* The upstream ended a connection at this idle age: by itself, or else in answer to a request. */
void idle_estimate_closed(struct idle_estimate *, mono_t now, duration_t age, bool announced);
/* A probe was still open at this idle age; NEVER if for as long as we would keep a connection. */
void idle_estimate_probed(struct idle_estimate *, mono_t now, duration_t age);

/* The upstream's idle timeout, or NEVER while it is unknown or has lapsed. */
static inline duration_t idle_estimate_timeout(const struct idle_estimate *estimate, mono_t now)
{
    bool known = estimate->timeout && now - estimate->seen[0].at < IDLE_ESTIMATE_LIFETIME;
    return known ? estimate->timeout : NEVER;
}

/* The idle age at which to stop using a connection that the upstream drops at `timeout`. */
duration_t idle_safe_age(duration_t timeout, duration_t round_trip);
