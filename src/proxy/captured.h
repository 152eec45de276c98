/* What is particular to a connection that the kernel redirected: the address that the app chose. */
#pragma once

#include "net/client_hello.h"
#include "proxy/target.h"

struct captured {
    union address original;
    struct host_watch lookup; /* while the name's own addresses are awaited */
    mono_t lookup_ends;
};

/* Sets the client's `captured`, and its `authority` to the address. False if it was not captured.
 */
bool captured_start(struct client *);
/* NULL is ignored. */
void captured_free(struct captured *);

/* The rule that the app's address would get by itself. `by_name` says whether it gives that IP. */
const struct rule *captured_address_rule(const struct client *, bool *by_name);

/*
 * Sets the target's `address` and `is_foreign`, and does nothing for a client that was not
 * captured. False to wait for the name's addresses; then call it again.
 */
bool captured_locate(struct client *, struct target *, bool pooled);

/* Whether this handshake has come here before, and was sent to a parent that is itself captured. */
bool captured_has_looped(struct client *, const struct target *, const struct client_hello *);
