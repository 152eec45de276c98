/* Who may use the proxy, and for what. Each returns false, with the failure, to refuse. */
#pragma once

#include "proxy/target.h"

/* For a client that has just been accepted. */
bool guard_connection(struct client *, struct failure *);
/* After a reload: works out again what guard_connection() found, for guard_client() to apply. */
void guard_reconsider(struct client *);

/* For each request: what applies wherever it goes, and then what its rule says. */
bool guard_client(const struct client *, struct failure *);
/* `head` may be NULL. Sets the target's `public_only`. */
bool guard_target(struct client *, const struct head *, struct target *, struct failure *);

static inline bool guard_tunnel(struct client *client, struct target *target,
                                struct failure *failure)
{
    return guard_client(client, failure) && guard_target(client, NULL, target, failure);
}
