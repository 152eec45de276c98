/* The settings of one route that the pool enforces. `off` is UNLIMITED or NEVER. */
#pragma once

#include <stdbool.h>

#include "base/units.h"

enum reuse_order {
    REUSE_LIFO,
    REUSE_FIFO,
};

struct pool_limits {
    unsigned max_per_route;
    unsigned max_pending;
    unsigned max_connecting;
    unsigned max_requests;
    unsigned min_idle;
    duration_t lease_timeout;
    duration_t ttl;
    duration_t idle_timeout;
    duration_t validate_after_inactivity;
    bool has_validate_request;
    bool learn_idle_timeout;
    enum reuse_order reuse_order;
};
