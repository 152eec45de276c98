/*
 * A rule's `parent` or `connect_to` may be a relay on this host. If the relay's user is captured,
 * what we send to it comes back to us, and would go round for ever.
 */
#pragma once

#include "proxy/target.h"

/* Whether the client is captured, and its rule sends it to what may be such a relay. */
bool relay_loop_is_possible(const struct client *, const struct rule *);

/*
 * For any client, before its tunnel starts. `hello_random` is 0 unless it speaks TLS. False to
 * wait. Otherwise the failure's type is ERROR_NONE, unless this is a tunnel that has come back.
 */
bool relay_loop_check(struct client *, const struct target *, uint64_t hello_random,
                      struct failure *);
