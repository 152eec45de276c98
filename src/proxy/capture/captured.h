/* What is particular to a connection that was captured: the addresses that the app chose. */
#pragma once

#include "proxy/target.h"

struct captured {
    struct address_pair pair;
    struct endpoint endpoint; /* `pair.to`, as rules see it */
    struct host_watch lookup; /* while the name's own addresses are awaited */
    uint64_t opening;         /* stands for its first bytes, if they go to a relay; or else 0 */
    bool is_malformed;        /* its first request is, so it is to be a tunnel */
};

/* If it was captured: sets the client's `captured`, and its `authority` to the address. */
void captured_start(struct client *);
/* NULL is ignored. */
void captured_free(struct captured *);

/* The rest take any client, and do nothing for one that was not captured. */

/* Refuses a plain request that would get TLS from us: it would have none while capture pauses. */
bool captured_check_scheme(const struct client *, const struct target *, struct failure *);

/*
 * For a request that is malformed. If it is the first, the upstream may well take it, so the client
 * goes back to CLIENT_SNIFFING to become a tunnel. Otherwise false, and the failure may change.
 */
bool captured_pass_malformed(struct client *, struct failure *);

/* Sets the target's `pair` and `is_foreign`. False to wait for DNS; then call it again. */
bool captured_locate(struct client *, struct target *);
/* The rule for the app's address, if its guards apply beside those of the name. Or else NULL. */
const struct rule *captured_address_rule(const struct client *, const struct target *);
