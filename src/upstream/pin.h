/*
 * The one connection that stays with a client between its requests, and closes with that client.
 * After an NTLM or Negotiate login it stays leased. One that may be out of step with its upstream
 * is only kept: it ages, and can be evicted, like any idle connection.
 */
#pragma once

#include "upstream/connection.h"

/* Moves a held lease into the client's pin, in place of any that it had. */
void pin_login(struct pin **, struct lease *, struct task *owner, const union address *client);
/* Moves the lease back out, if the pin has one for this route. */
bool pin_take_login(struct pin **, const struct route *, struct lease *);

/* The same place for a kept connection. It closes instead if a login has that place. */
void pin_keep(struct pin **, struct connection *, struct task *owner);

/* The kept connection, or NULL. The pin may be NULL. */
static inline struct pool_conn *pin_kept(const struct pin *pin)
{
    return pin && pin->conn && pin->lease.state == LEASE_NONE ? &pin->conn->pool : NULL;
}

/* Closes the connection, if there is one. */
void pin_end(struct pin **);
/* Does so if it has died, or has been drained. */
void pin_check(struct pin **);
