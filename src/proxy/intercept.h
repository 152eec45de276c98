/* Ends an app's TLS here, so that its requests are served like any others. */
#pragma once

#include "proxy/target.h"

/* For a client whose input begins with a handshake. Puts it in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, struct target *);

/* False to wait. */
bool intercept_step(struct client *);

/* Logs why a client left before its first request. `how` is IO_EOF or IO_ERROR. */
void intercept_explain_departure(const struct client *, ssize_t how);
