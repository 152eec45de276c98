/* Somebody who asks a route's pool for a connection. */
#pragma once

#include "upstream/route.h"

struct waiter {
    struct lease lease;
    struct task *owner;      /* woken with the grant or the rejection */
    struct failure *failure; /* gets the cause of a rejection */

    /* For a dial that is made for it. */
    const union address *avoid; /* a backend to try late; NULL or AF_UNSPEC for none */
    duration_t spent;           /* of its connect_timeout, on looking the name up */
    bool is_preconnect;
};

static inline struct waiter *waiter_of(struct lease *lease)
{
    return CONTAINER_OF(lease, struct waiter, lease);
}

/* For upstreams.c: the pool has granted or rejected its lease. */
void waiter_answered(struct waiter *, const struct route *);
