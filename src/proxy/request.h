/* Works out where a request is going and whether it may, and hands it to what will serve it. */
#pragma once

#include "http/message.h"
#include "proxy/client.h"

/* Where a request goes. The slices point into its head. */
struct target {
    const struct rule *rule;
    bool https;
    struct endpoint asked;
    struct slice path;
    struct slice host;   /* for the upstream; empty for the route's own name */
    struct slice way_in; /* the authority by which the app came */
    bool absolute;       /* it came with a whole URL */
    bool public_only;    /* see struct call_plan */
    struct route *route;
};

/* Consumes the head from the client's input, and moves the client to its next state. */
void request_serve(struct client *, const struct head *);
