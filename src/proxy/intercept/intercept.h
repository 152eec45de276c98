/* Ends an app's TLS here, so that its requests are served like any others. */
#pragma once

#include "proxy/intercept/decision.h"
#include "upstream/call.h"

/* After DECISION_SERVE. Puts the client in CLIENT_STARTING_TLS. */
void intercept_start(struct client *, const struct target *, const struct tls_terms *);

/* False to wait. */
bool intercept_step(struct client *);

/* For a client that is still a candidate, with the result of its first read. Learns from that. */
void intercept_end_trial(struct client *, ssize_t result);

/*
 * Learns from a call what no handshake shows. `response` is its final head, or NULL if it failed.
 * True if the client's connection should then end, so that the app's next one can be a tunnel.
 */
bool intercept_review_call(const struct client *, const struct call *, const struct head *response);
