/* Ends the TLS inside a CONNECT here, so that its requests are served like any others. */
#pragma once

#include "proxy/request.h"

/* Accepts the CONNECT, and puts the client in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, const struct head *, const struct target *);

/* False to wait. */
bool intercept_step(struct client *);

/* Logs why a client left before its first request. `how` is IO_EOF or IO_ERROR. */
void intercept_explain_departure(const struct client *, ssize_t how);
