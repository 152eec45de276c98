/* The places where a route's connections can go: each address of each name that it dials. */
#pragma once

#include "config/config.h"
#include "dns/resolver.h"
#include "tls/client.h"
#include "upstream/parent.h"

/* How long a backend is left out. A server that restarts is usually back by then. */
#define BACKEND_PAUSE (10 * SECOND)

/* A connection's place among those of its backend. */
struct backend_use {
    struct pool_conn *conn;
    LIST_ENTRY(backend_use) link;
};

struct backend {
    struct backend_name *name;
    union address address; /* with its port */
    struct tls_sessions sessions;
    bool asks_for_certificate;   /* of a client, in its last full handshake */
    unsigned failures;           /* in a row */
    struct failure last_failure; /* its cause is empty until there is one */
    bool ejected;                /* and has not answered since */
    bool lacks_family;           /* it is IPv6, and this host has no route to it */
    mono_t left_out_until;
    mono_t replacing_since; /* see backend_allow_replacement() */
    uint64_t rank;          /* in the latest order */
    unsigned holders;       /* connections and dials */
    LIST_HEAD(, backend_use) connections;
    TAILQ_ENTRY(backend) link;
};

/* The route's own host, or one entry of its `connect_to`. */
struct backend_name {
    struct backends *set;
    struct endpoint target;
    struct endpoint first_hop; /* the target, or the parent that leads to it */
    struct host_watch dns;     /* of the first hop; keeps its answer in the cache */
    unsigned load;             /* its connections, and the dials that try it first */
    TAILQ_HEAD(, backend) backends;
};

/* Counted by reference, as connections and dials outlast a reload that leads elsewhere. */
struct backends {
    unsigned references;
    struct resolver *resolver;
    struct parent *parent; /* or NULL */
    uint64_t turn;         /* dials so far */
    size_t name_count;
    struct backend_name names[];
};

/* The backends for one dial to try, best first. It holds each of them. */
struct backend_order {
    struct backend *backends[MAX_HOST_ADDRESSES + 1]; /* the last is for sorting */
    size_t count;
};

#define FOR_EACH_BACKEND(each, set)                                  \
    for (struct backend * (each) = backends_next(set, NULL); (each); \
         (each) = backends_next(set, each))

struct backends *backends_new(struct resolver *, const struct rule *, const struct destination *);
/* NULL is ignored. */
void backends_unref(struct backends *);

/* The next one that DNS still gives, or NULL. A backend is known from the first dial on. */
struct backend *backends_next(const struct backends *, const struct backend *after);

/*
 * From the DNS answers at hand. The name with the least load comes first, and equal ones take
 * turns. One that is left out comes last. `avoid` may be NULL.
 */
void backends_order(struct backends *, mono_t now, const union address *avoid,
                    struct backend_order *);
/* The same for one IP address, which need not be among those of the name. */
void backends_order_one(struct backends *, const union address *, struct backend_order *);
/* Appends the rest of the addresses of that one's name, with those of IPv4 first. */
void backends_order_others(struct backends *, const union address *, struct backend_order *);
/* Takes out a backend that has been tried. */
void backend_order_remove(struct backend_order *, struct backend *);

static inline bool backend_is_ejected(const struct backend *backend, mono_t now)
{
    return backend->ejected && now < backend->left_out_until;
}

/* Whether there is another backend that is not left out. */
bool backend_has_alternative(const struct backend *, mono_t now);

void backend_gain_connection(struct backend *, struct backend_use *);
void backend_lose_connection(struct backend *, struct backend_use *);
/* It is tried after the others for a pause. */
void backend_note_failed_dial(struct backend *, mono_t now, bool lacks_family);
void backend_note_dial(struct backend *, mono_t now);
/* True if that ejects it. The last backend in use stays. */
bool backend_note_failure(struct backend *, mono_t now, unsigned eject_after);
/*
 * Whether to replace a connection, opened at `born`, that keeps answering badly. The replacements
 * themselves stay for a pause, as more handshakes would make an overloaded upstream worse.
 */
bool backend_allow_replacement(struct backend *, mono_t now, mono_t born);
