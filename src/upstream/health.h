/* When a backend is left out, and when one of its connections is replaced. It has no clock. */
#pragma once

#include <stdbool.h>

#include "pool/backoff.h"

enum health_state {
    HEALTH_IN_USE,
    HEALTH_EJECTED,
    HEALTH_ON_TRIAL, /* ejected, but one request is trying it */
};

/* Of one backend. Zeroed is healthy. */
struct health {
    enum health_state state;
    unsigned failures;  /* in a row */
    duration_t penalty; /* how long it is left out */
    mono_t trial_at;

    mono_t replacing_since; /* the first of the recent replacements; 0 if there are none */
    mono_t last_bad_run;
    struct backoff pause; /* of replacements, as new connections fared no better */
};

/* The latest statuses on one connection. Zeroed has had none. */
struct status_run {
    unsigned bad, good; /* in a row */
    bool proven;        /* it has had a long run of good ones */
};

/* 502, 503 and 504 may come from one node, and not from the service as a whole. */
static inline bool status_is_bad(unsigned status)
{
    return status >= 502 && status <= 504;
}

/* True if that ejects it. `eject_after` is UNLIMITED for a backend that must stay. */
bool health_note_failure(struct health *, mono_t now, unsigned eject_after);
/* It is in use from now on. */
void health_restore(struct health *);

bool health_trial_is_due(const struct health *, mono_t now);
void health_start_trial(struct health *, mono_t now);

/* Takes in a status. True if the connection, which was opened at `born`, should be replaced. */
bool health_note_status(struct health *, mono_t now, struct status_run *, mono_t born, bool bad);
