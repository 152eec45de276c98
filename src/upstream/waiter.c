#include "upstream/waiter.h"

#include <assert.h>

void waiter_answered(struct waiter *waiter, const struct route *route)
{
    enum rejection rejection = waiter->lease.rejection;
    assert(waiter->lease.state == (rejection ? LEASE_NONE : LEASE_HELD));
    if (rejection == REJECT_DIAL_FAILED)
        *waiter->failure = route->dial_failure;
    else if (rejection)
        failure_set(waiter->failure, ERROR_CONNECTION_LIMIT_REACHED, "%s, %s)",
                    rejection == REJECT_QUEUE_FULL
                        ? "no connection is free, and the queue is full (max_pending"
                        : "no connection came free in time (lease_timeout",
                    pool_route_limit_reached(&route->upstreams->pool, &route->pool));
    task_wake(waiter->owner);
}
