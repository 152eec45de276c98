/*
 * Works out how long an upstream lets a connection idle, from the ages at which it closed some.
 * Pure: it is told the time.
 *
 * The estimate is the lowest age among recent closes, once there are three. It rises when several
 * connections in a row outlive it. Without fresh evidence it lapses: it then retires nothing, but
 * a request that can't be replayed still avoids connections older than it.
 */
#pragma once

#include <stdbool.h>

#include "base/units.h"

#define IDLE_OBSERVATIONS 8
#define IDLE_ESTIMATE_LIFETIME (2 * HOUR)

struct idle_observation {
    duration_t age;
    mono_t at;
    bool announced; /* a FIN or reset came by itself, not in answer to a request */
    bool crowded;   /* several closed at once at this age, as in a restart too */
};

/* Zeroed knows nothing. */
struct idle_estimate {
    struct idle_observation seen[IDLE_OBSERVATIONS]; /* oldest first */
    unsigned count;
    mono_t convinced_at; /* when it first had enough evidence; since then, one close lowers it */

    duration_t timeout; /* 0 while unknown */
    bool announced;     /* so a connection that stays open is known to be alive */
    mono_t lapses;

    mono_t last_close;
    bool restarting;

    unsigned survivals; /* connections in a row that outlived the estimate */
    duration_t shortest_survival;
    unsigned retired_unwatched;
};

/* The upstream closed or reset a connection that had been idle for `age`. */
void idle_estimate_closed(struct idle_estimate *, mono_t now, duration_t age, bool announced);

/* A dial failed, so a close just before was the upstream going down. */
void idle_estimate_outage(struct idle_estimate *, mono_t now);

/* The upstream's idle timeout, or NEVER while it is unknown or has lapsed. */
duration_t idle_estimate_timeout(const struct idle_estimate *, mono_t now);
/* The same, or one that has lapsed without being disproved. */
duration_t idle_estimate_suspicion(const struct idle_estimate *, mono_t now);

/*
 * Asked as a connection is retired by the estimate: whether to leave this one open, carrying no
 * request, to see when the upstream does close it. That is how the estimate rises at no risk.
 */
bool idle_estimate_wants_witness(struct idle_estimate *);

/* A witness was closed by the upstream at `age`. */
void idle_estimate_witnessed(struct idle_estimate *, mono_t now, duration_t age);
/* A connection was alive after idling for `age`; NEVER if for as long as we would keep one. */
void idle_estimate_survived(struct idle_estimate *, mono_t now, duration_t age);

/* The idle age at which to stop using a connection that the upstream drops at `timeout`. */
duration_t idle_safe_age(duration_t timeout, duration_t round_trip);
