/* Ends an app's TLS here, so that its requests are served like any others. */
#pragma once

#include "proxy/intercept/decision.h"

/* After DECISION_SERVE. Puts the client in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, const struct target *, const struct tls_terms *);

/* False to wait. */
bool intercept_step(struct client *);

/* For a client that is still a candidate, with the result of its first read. Learns from that. */
void intercept_end_trial(struct client *, ssize_t result);
