/*
 * curl 7.87 and 7.88, behind a proxy, put a new stream on their oldest connection as soon as any of
 * them has chosen HTTP/2. The call fails if that one is still waiting for its handshake. So while
 * an app is on trial, and only one connection may see the certificate, the oldest goes first.
 */
#pragma once

#include "proxy/intercept/decision.h"

/* For a candidate that could be served now. True to wait; it is then woken to ask again. */
bool seniority_defer(struct client *, const struct tls_terms *);
