/* Ends the TLS inside a CONNECT here, so that its requests are served like any others. */
#pragma once

#include "proxy/request.h"

/* Accepts the CONNECT, and puts the client in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, const struct head *, const struct target *);

/* False to wait. */
bool intercept_step(struct client *);
