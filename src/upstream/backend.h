/* The places where a route's connections can go: each address of each name that it dials. */
#pragma once

#include "config/config.h"
#include "net/resolver.h"
#include "net/tls_client.h"

struct backend {
    struct backend_name *name;
    union address address; /* with its port */
    struct tls_sessions sessions;
    mono_t avoided_until; /* after a failed dial */
    unsigned holders;     /* connections and dials */
    TAILQ_ENTRY(backend) link;
};

/* The route's own host, or one entry of its `connect_to`. */
struct backend_name {
    struct backends *set;
    struct endpoint target;
    struct endpoint first_hop; /* the target, or the parent that leads to it */
    struct host_watch dns;     /* of the first hop; keeps its answer in the cache */
    unsigned connections;
    TAILQ_HEAD(, backend) backends;
};

/* Counted by reference, as connections and dials outlast a reload that leads elsewhere. */
struct backends {
    unsigned references;
    struct resolver *resolver;
    bool has_parent;
    char *parent_authorization; /* a secret; NULL if there is none */
    unsigned turn;
    size_t name_count;
    struct backend_name names[];
};

/* The backends for one dial to try, best first. It holds each of them. */
struct backend_order {
    struct backend *backends[MAX_HOST_ADDRESSES];
    size_t count;
};

/* With `only`, that IP address takes the place of the destination's name. */
struct backends *backends_new(struct resolver *, const struct rule *, const struct destination *,
                              const union address *only);
/* NULL is ignored. */
void backends_unref(struct backends *);

/* From the DNS answers at hand. Each call starts one further along, which spreads connections. */
void backends_order(struct backends *, mono_t now, struct backend_order *);
/* Takes out a backend that has been tried. */
void backend_order_remove(struct backend_order *, struct backend *);

void backend_gain_connection(struct backend *);
void backend_lose_connection(struct backend *);
void backend_note_failed_dial(struct backend *, mono_t now);
