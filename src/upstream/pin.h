/* NTLM and Negotiate log in a connection, so it stays with its client between requests. */
#pragma once

#include "upstream/connection.h"

/* Moves a held lease into the client's pin, in place of any that it had. */
void pin_make(struct pin **, struct lease *, struct task *owner, const union address *client);
/* Moves the lease back out, if the pin has one for this route. */
bool pin_take(struct pin **, const struct route *, struct lease *);

/* Closes the pinned connection, if there is one. */
void pin_end(struct pin **);
/* Does so if it has died, or has been drained. */
void pin_check(struct pin **);
