/* Works out where a request, or a whole connection, is going. */
#pragma once

#include "http/message.h"
#include "proxy/client.h"

/* The slices point into the request's head. */
struct target {
    const struct rule *rule;
    bool https;
    struct endpoint asked;
    struct slice path;
    struct slice host;            /* for the upstream; empty for the route's own name */
    struct slice authority;       /* as the app wrote it */
    struct slice host_field;      /* the app's own Host, or empty */
    bool host_differs;            /* that names another host than the URL does */
    bool asked_for_tls;           /* by its URL, or by speaking TLS to us */
    bool public_only;             /* see struct call_plan */
    const union address *address; /* to dial in place of the name, as a captured app chose it */
    bool is_foreign;              /* that is known not to be one of the name's own */
    bool is_pooled;               /* that needs a pool of its own */
    struct route *route;          /* NULL until target_with_route() */
};

static inline bool is_connect(const struct head *head)
{
    return slice_equal(head->method, SLICE("CONNECT"));
}

/* False, with the failure, for a request that names no target that this client can have. */
bool target_read(struct target *, const struct client *, const struct head *, struct failure *);
/* The target of a connection that has no request, as if it had sent CONNECT. */
void target_of_endpoint(struct target *, const struct client *, const struct endpoint *asked);

/* Finds or makes the route, holds it until target_release(), and returns the target. */
struct target *target_with_route(struct target *, const struct client *);
void target_release(struct target *);

/* The one place that a client leads to: what its CONNECT named, or else its listener's upstream. */
static inline const struct endpoint *client_destination(const struct client *client)
{
    return client->authority ? client->authority : &client->listener->destination.endpoint;
}
