/* Relays bytes both ways, unread, after a CONNECT or an upgrade. It has no place in the pool. */
#pragma once

#include "base/tunnel_reason.h"
#include "proxy/access_log.h"

/*
 * Dials. The tunnel is held at first: it relays only the upstream's bytes, and leaves the client in
 * its state. If the upstream fails or closes without a word, a held tunnel just disappears.
 * Without `answers_connect` the app believes that it is connected, and a failed dial resets it.
 */
struct tunnel *tunnel_start(struct client *, const struct target *, bool answers_connect);
/* Puts the client in CLIENT_IN_TUNNEL. What is in its input goes first. */
void tunnel_release(struct tunnel *);
/* The same, for a tunnel that is to be counted under another reason than the usual one. */
void tunnel_release_for(struct tunnel *, enum tunnel_reason);
/* Does both, with the connection of a call that got a 101. Takes the log entry too. */
void tunnel_upgrade(struct client *, struct call *, struct access_entry *);

/* The reason of a tunnel in which no TLS was seen. */
static inline enum tunnel_reason tunnel_usual_reason(const struct rule *rule)
{
    return rule->settings.intercept ? TUNNEL_OTHER_PROTOCOL : TUNNEL_INTERCEPT_OFF;
}

/* False to wait. When the tunnel is over it frees itself, and moves the client on. */
bool tunnel_step(struct tunnel *);
/* Resets both ends. */
void tunnel_abort(struct tunnel *);
/* After a reload: does so if the tunnel would now be refused. */
void tunnel_reconsider(struct tunnel *);

/* For a held tunnel. It is open once the upstream has spoken. */
bool tunnel_owes_answer(const struct tunnel *);
bool tunnel_is_open(const struct tunnel *);
/* Asks the kernel who has accepted its connection. UNKNOWN_USER if nobody on this host has. */
uid_t tunnel_upstream_user(const struct tunnel *);
/* Frees it, and leaves the client as it is. NULL is ignored. */
void tunnel_discard(struct tunnel *);

/* One tunnel, as an operator sees it. */
struct tunnel_view {
    const struct route *route;
    const union address *client; /* for proxy_describe_client() */
    duration_t age;
};

typedef void tunnel_visitor(const struct tunnel_view *, void *context);
/* Those that are open, or are being opened. */
void proxy_each_tunnel(const struct proxy *, tunnel_visitor *, void *context);
