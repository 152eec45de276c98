/* Carries out the pool's order to dial: opens a connection, and starts a transport on it. */
#pragma once

#include "upstream/route.h"

/* Of the request that a dial is for, if it is for one alone. */
struct dial_wishes {
    bool needs_http1;
    union address avoid; /* the backend that has just failed it, or AF_UNSPEC */
};

void dial_start(struct route *, const struct pool_action *, struct dial_wishes);
