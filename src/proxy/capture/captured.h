/* What is particular to a connection that the kernel redirected: the address that the app chose. */
#pragma once

#include "proxy/target.h"

struct captured {
    union address original;
    struct endpoint endpoint; /* the same, as rules see it */
    struct host_watch lookup; /* while the name's own addresses are awaited */
    uint64_t opening;         /* stands for its first bytes, if they go to a relay; or else 0 */
};

/* If it was captured: sets the client's `captured`, and its `authority` to the address. */
void captured_start(struct client *);
/* NULL is ignored. */
void captured_free(struct captured *);

/* The rest take any client, and do nothing for one that was not captured. */

/* Sets the target's `address` and `is_foreign`. False to wait for DNS; then call it again. */
bool captured_locate(struct client *, struct target *, bool pooled);
/* The rule for the app's address, if its guards apply beside those of the name. Or else NULL. */
const struct rule *captured_address_rule(const struct client *, const struct target *);
