/* Policy: the idle age up to which an upstream is known to keep a connection open. */
#pragma once

#include <stdbool.h>

#include "base/units.h"

/* No server's idle timeout is this short, so a connection that ends sooner had another cause. */
#define SHORTEST_IDLE_TIMEOUT (100 * MILLISECOND)

/* Connections that were tried after a pause and found lost, with no answer at such an age since. */
struct idle_losses {
    unsigned in_a_row;
    unsigned to_skip; /* how many connections of such an age to leave before one is tried again */
    duration_t shortest; /* of their idle ages */
    mono_t last_at;
};

/* Zeroed knows nothing. */
struct safe_age {
    duration_t last_close; /* the idle age at which the upstream last ended one; 0 for none */
    mono_t last_close_at;
    /* The longest ages survived. Servers time unused connections separately, so those say less. */
    duration_t survived_used, survived_any;
    duration_t answered; /* the longest after which a round trip was made */
    bool needs_answers;  /* the path has lost a connection, so looking open proves nothing */
    struct idle_losses losses;
};

/* What became of a connection after it had idled for some time. */
enum idle_fate {
    IDLE_OPEN,     /* nothing has been heard from it */
    IDLE_ANSWERED, /* it made a round trip */
    IDLE_CLOSED,   /* the upstream closed it */
    IDLE_LOST,     /* it looked open, and a request found that it had been forgotten */
};

/* `used` says whether the connection had carried a request. */
void safe_age_note(struct safe_age *, mono_t now, enum idle_fate, duration_t age, bool used);

/*
 * Even a request that can be replayed waits for validate_timeout on a lost connection. So when
 * losses repeat, connections of that age are tried more and more rarely. `born` is when this one
 * opened.
 */
void safe_age_note_loss(struct safe_age *, mono_t now, duration_t age, mono_t born);
/* Whether no request at all should try a connection of this idle age. */
bool safe_age_is_doubted(const struct safe_age *, duration_t age);

/* The idle age below which a connection is known to be safe. `hinted` is NEVER without a hint. */
duration_t safe_age_limit(const struct safe_age *, bool used, duration_t hinted,
                          duration_t round_trip);

/*
 * The same for HTTP/2, up to which a write need not wait for a PING. It has no margin, since GOAWAY
 * tells of a close that crosses a request. What is left to fear is a path that has forgotten it.
 */
duration_t safe_age_without_ping(const struct safe_age *, duration_t round_trip);

/* The idle age at which to stop using a connection that the upstream ends at `timeout`. */
duration_t age_before_timeout(duration_t timeout, duration_t round_trip);
