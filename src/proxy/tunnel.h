/* Relays bytes both ways, unread, after a CONNECT or an upgrade. It has no place in the pool. */
#pragma once

#include "proxy/access_log.h"

enum {
    /* Without this the app believes that it is connected, and a failed dial resets it. */
    TUNNEL_ANSWERS_CONNECT = 1,
    /*
     * It relays only the upstream's bytes until tunnel_release(), and leaves the client in its
     * state. If the upstream fails or closes without a word, the tunnel just disappears.
     */
    TUNNEL_HELD = 2,
};

/* Dials, and first sends what is in the client's input. Puts the client in CLIENT_IN_TUNNEL. */
void tunnel_start(struct client *, const struct target *, unsigned options);
/* The same with the connection of a call that got a 101. Takes the log entry too. */
void tunnel_upgrade(struct client *, struct call *, struct access_entry *);

/* False to wait. When the tunnel is over it frees itself, and moves the client on. */
bool tunnel_step(struct tunnel *);
/* Resets both ends. */
void tunnel_abort(struct tunnel *);
/* After a reload: does so if the guards would now refuse it. */
void tunnel_reconsider(struct tunnel *);

/* For a held tunnel. It is open once the upstream has spoken. */
bool tunnel_owes_answer(const struct tunnel *);
bool tunnel_is_open(const struct tunnel *);
void tunnel_release(struct tunnel *);
/* Frees it, and leaves the client as it is. */
void tunnel_discard(struct tunnel *);
