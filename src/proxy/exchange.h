/* One request and its response, between a client and a call. */
#pragma once

#include "proxy/target.h"

/* Puts the client in CLIENT_IN_EXCHANGE. It keeps nothing of `head` or `target`. */
void exchange_start(struct client *, const struct head *, const struct target *);

/* False to wait. When the exchange is over it frees itself, and moves the client on. */
bool exchange_step(struct exchange *);

/* Ends it where it stands. */
void exchange_abort(struct exchange *);
