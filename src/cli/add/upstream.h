/* The first step of `add`: under a rule that never tunnels, a failed handshake fails every call. */
#pragma once

#include "cli/add/site.h"

/*
 * Shakes hands with the host as each such rule would, and sends no request. Other rules need no
 * check before the change, because the daemon tunnels what it can't intercept.
 */
bool upstream_check(const struct site *, const struct endpoint *host, struct problem *);
