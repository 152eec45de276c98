/* Ends an app's TLS here, so that its requests are served like any others. */
#pragma once

#include "net/client_hello.h"
#include "proxy/target.h"

/* False if the rule does not intercept, or if that would break this app and a tunnel would not. */
bool intercept_suits(struct client *, const struct target *, const struct client_hello *);

/* For a client whose input begins with a handshake. Puts it in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, struct target *);

/* False to wait. */
bool intercept_step(struct client *);

/* Counts and logs a client that left before its first request. `how` is IO_EOF or IO_ERROR. */
void intercept_note_departure(struct client *, ssize_t how);
