/* Who may use the proxy, and for what. Each returns false, with the failure, to refuse. */
#pragma once

#include "proxy/target.h"

/* For a client that has just been accepted. */
bool guard_connection(struct client *, struct failure *);
/* After a reload: works out again what guard_connection() found, for guard_client() to apply. */
void guard_reconsider(struct client *);

/* For each request or tunnel. `connected` is what its CONNECT named, or NULL if it sent none. */
bool guard_client(const struct client *, const struct endpoint *connected, struct failure *);
/* The same for what the rule says. `head` may be NULL. Sets the target's `public_only`. */
bool guard_target(struct client *, const struct head *, struct target *, struct failure *);
