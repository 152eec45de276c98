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
    struct slice host;               /* for the upstream; empty for the route's own name */
    struct slice authority;          /* as the app wrote it */
    struct slice host_field;         /* the app's own Host, or empty */
    bool host_differs;               /* that names another host than the URL does */
    bool asked_for_tls;              /* by its URL, or by speaking TLS to us */
    bool public_only;                /* see struct call_plan */
    const struct address_pair *pair; /* that a captured app chose, unless the rule overrides it */
    bool is_foreign; /* only the name's own addresses are open to it, and that is not one */
};

/* Returns false, so that a refusal is one statement. */
static inline bool denied(struct failure *failure, const char *cause)
{
    failure_set(failure, ERROR_HTTP_REQUEST_DENIED, "%s", cause);
    return false;
}

static inline bool is_connect(const struct head *head)
{
    return slice_equal(head->method, SLICE("CONNECT"));
}

/* False, with the failure, for a request that names no target that this client can have. */
bool target_read(struct target *, struct client *, const struct head *, struct failure *);
/*
 * The target of a connection that has no request, as if it had sent CONNECT for `asked`. With NULL,
 * that is the one place where it leads: the client's `authority`, or else its listener's upstream.
 */
void target_of_connection(struct target *, struct client *, const struct endpoint *asked);

/* By the rule's `users`. */
bool rule_serves_client(const struct rule *, struct client *);

/* The route for its name, for the caller to release. */
static inline struct route *target_acquire_route(const struct target *target,
                                                 const struct client *client)
{
    return route_acquire(client_proxy(client)->upstreams, target->rule, target->https,
                         &target->asked);
}
