/*
 * What apps have made of our certificate. An app is a user, the shape of a hello, and a host.
 *
 * A connection is on trial from its hello until its first request. Until an app has passed once,
 * only one of its connections sees the certificate at a time, so a rejection costs it one call.
 */
#pragma once

#include "base/endpoint.h"
#include "base/loop.h"
#include "base/tunnel_reason.h"

struct state;

/* The table of apps. It is bounded, and kept in the state. */
struct trials *trials_new(struct state *);
/* End every trial first. */
void trials_free(struct trials *);
/* Has the apps of a host tried again; port 0 is every port. Returns how many were tunnelled. */
unsigned trials_retry(struct trials *, const struct endpoint *);

struct app_identity {
    const char *user; /* a uid, or the IP address of a client whose user is unknown */
    uint32_t shape;
    const struct endpoint *host;
};

struct trial {
    struct known_app *app;
    struct task *owner;
    LIST_ENTRY(trial) link; /* among those that wait for their turn */
    mono_t since;           /* that it has waited, or has been shown the certificate */
    mono_t established;     /* NEVER until its handshake is done */
    uint32_t closes_before; /* the app's count when it was shown the certificate */
    bool waits, is_shown;
};

/* `root` is the fingerprint of what apps must trust now. Passing under another does not count. */
void trial_begin(struct trial *, struct trials *, const struct app_identity *, const char *root,
                 struct task *owner);
void trial_end(struct trial *);

/* Why the app is tunnelled, or NO_TUNNEL. */
enum tunnel_reason trial_verdict(const struct trial *);

bool trial_has_passed(const struct trial *);

enum trial_turn {
    TURN_GO,
    TURN_WAIT, /* the owner is woken to ask again */
    TURN_OVERDUE,
};
enum trial_turn trial_await_turn(struct trial *);

/* The steps of a connection that is served. */
void trial_note_shown(struct trial *);
void trial_note_established(struct trial *);

enum trial_outcome {
    TRIAL_REQUEST,
    TRIAL_ALERT,
    TRIAL_CLOSED,
    TRIAL_CLOSED_UNREAD, /* it left some of our handshake unread, as a killed app does */
    TRIAL_OTHER_PROTOCOL,
    TRIAL_MALFORMED_REQUEST,
    TRIAL_NO_AGREEMENT, /* OpenSSL refused its hello */
};

/*
 * Learns from the outcome. Returns the reason if that settles that the app can't be served, and
 * otherwise NO_TUNNEL. The app is tunnelled from then on only if the verdict is `binding`.
 */
enum tunnel_reason trial_judge(struct trial *, enum trial_outcome, bool binding);
