/*
 * Policy: how long an upstream lets a connection idle. The age that is known to be survived bounds
 * requests that can't be replayed. The timeout, learned from closes, retires connections for all.
 */
#pragma once

#include <stdbool.h>

#include "pool/backoff.h"

#define IDLE_OBSERVATIONS 5
#define ALWAYS_SAFE_AGE (25 * MILLISECOND) /* the known age never falls below this */
#define IDLE_ESTIMATE_LIFETIME (2 * HOUR)

/* Zeroed knows nothing. */
struct idle_estimate {
    struct idle_observation {
        duration_t age;
        mono_t at;
        bool crowded;          /* several closed at once, as they also do in a restart */
    } seen[IDLE_OBSERVATIONS]; /* newest first; an age of 0 marks the unused */
    duration_t timeout;        /* the lowest age, once there are three; 0 until then */
    duration_t closed_at_age;  /* of the latest close that came by itself; 0 for none */
    /* The longest ages survived. Servers time unused connections separately, so those say less. */
    duration_t survived_used, survived_any;
    /* After a request found its connection gone. Until it ends, looking open proves nothing. */
    struct backoff silent_drops;
};

/* What became of a connection after it had idled for some time. */
enum idle_fate {
    IDLE_OPEN,     /* nothing has been heard from it */
    IDLE_ANSWERED, /* it made a round trip */
    IDLE_CLOSED,   /* the upstream closed it */
    IDLE_LOST,     /* a request was sent on it, and met a close or a reset */
};

/* `used` says whether the connection had carried a request. */
void idle_estimate_note(struct idle_estimate *, mono_t now, enum idle_fate, duration_t age,
                        bool used);
/* A probe was still open at this idle age; NEVER if for as long as we would keep a connection. */
void idle_estimate_probed(struct idle_estimate *, mono_t now, duration_t age);

/* The idle age below which a connection is known to be safe. `hinted` is NEVER without a hint. */
duration_t idle_estimate_known_age(const struct idle_estimate *, mono_t now, bool used,
                                   duration_t hinted, duration_t round_trip);

/* The upstream's idle timeout, or NEVER while it is unknown or has lapsed. */
static inline duration_t idle_estimate_timeout(const struct idle_estimate *estimate, mono_t now)
{
    bool known = estimate->timeout && now - estimate->seen[0].at < IDLE_ESTIMATE_LIFETIME;
    return known ? estimate->timeout : NEVER;
}

/* The idle age at which to stop using a connection that the upstream drops at `timeout`. */
duration_t idle_safe_age(duration_t timeout, duration_t round_trip);
