/* Ends an app's TLS here, so that its requests are served like any others. */
#pragma once

#include "proxy/target.h"
#include "tls/hello.h"

/* False if the rule does not intercept, or if that would break this app and a tunnel would not. */
bool intercept_suits(struct client *, const struct target *, const struct client_hello *);

/* For a client whose input begins with a handshake. Puts it in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, const struct target *);

/* False to wait. */
bool intercept_step(struct client *);

/* For a client that is `on_trial`, with the result of its first read. Notes what that shows. */
void intercept_end_trial(struct client *, ssize_t result);
