/*
 * Opens a pooled connection ahead of a request. It waits in the pool as the request would, and
 * gives the connection back unused. What the handshake showed is then in the route's `handshake`.
 */
#pragma once

#include "upstream/lookup.h"
#include "upstream/waiter.h"

struct preconnect_plan {
    struct route *route;
    const struct address_pair *pair; /* that the app chose, or NULL; not kept */
    bool public_only;                /* see struct lookup */
    bool app_uses_http2;             /* or would, if the upstream offers it */
};

struct preconnect {
    bool is_over;
    struct failure failure; /* its type is ERROR_NONE unless it got no connection */

    struct task task, *owner;
    struct route *route;
    struct address_pair pair;
    struct needs needs;
    struct lookup lookup;
    struct waiter waiter;
};

/* Whether a request like the last would have to dial now, and the limits would let it. */
bool preconnect_is_useful(const struct preconnect_plan *);
/* Whether it has an open connection whose upstream has not asked for a client certificate. */
bool preconnect_has_proof(const struct preconnect_plan *);

/* `owner` is woken when it is over. With `fresh`, a connection that is open already won't do. */
struct preconnect *preconnect_start(const struct preconnect_plan *, bool fresh, struct task *owner);
/* A dial that it began goes on, for the next request to take over. NULL is ignored. */
void preconnect_free(struct preconnect *);
