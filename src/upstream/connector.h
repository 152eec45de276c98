/*
 * Opens a stream to one of a route's backends: resolves, dials, passes through a parent proxy, and
 * starts TLS. After a failure at any step it goes on to the next backend, within connect_timeout.
 *
 * An address that an app chose is dialled first, with no lookup. Only if it can't be reached, and
 * is one of the name's own, do the name's others follow, as they would have for the app.
 */
#pragma once

#include "net/happy_eyeballs.h"
#include "upstream/lookup.h"
#include "upstream/parent.h"
#include "upstream/route.h"

/* DNS, TCP and TLS to another continent fit in this. A dial that takes longer is in trouble. */
#define LONGEST_ORDINARY_DIAL (500 * MILLISECOND)

struct open_plan {
    bool pooled; /* otherwise it is a tunnel's, which gets no TLS and no keep-alive probes */
    enum alpn_offer alpn;
    bool public_only;         /* see struct lookup */
    struct address_pair pair; /* that an app chose, in place of the name; each may be AF_UNSPEC */
    duration_t spent;         /* of connect_timeout, before it began */
    union address avoid;      /* a backend to try late, unless it is AF_UNSPEC */
};

enum open_phase {
    OPEN_RESOLVING,
    OPEN_DIALING,
    OPEN_ASKING_PARENT,
    OPEN_HANDSHAKING,
    OPEN_DONE,
    OPEN_FAILED,
};

struct connector {
    struct route *route;
    struct backends *backends;
    struct stream *stream;
    struct task *owner;
    struct open_plan plan;
    enum open_phase phase;
    mono_t began, resolved, connected, deadline;
    mono_t step_deadline; /* earlier than `deadline` while there are backends to go on to */
    bool tls, skips_sessions;
    bool ends_at_parent; /* which is sent plain requests, and no CONNECT */

    struct backend *backend; /* that it has connected to */
    struct failure failure;
    bool was_asked_for_certificate; /* in its last handshake, by a server that it accepted */

    struct lookup lookup;
    bool may_fall_back; /* from the chosen address, but the others are not yet in `order` */
    struct host_watch fallbacks; /* from when they are wanted */
    struct backend_order order;  /* those that have not failed yet */
    struct eyeballs eyeballs;
    struct parent_request parent;
};

/* `stream` is closed now, and is the caller's to close whatever comes of it. */
struct connector *connector_new(struct route *, struct open_plan, struct stream *stream,
                                struct task *owner);
/* Call it whenever the owner is woken, until it is done or has failed. */
enum open_phase connector_step(struct connector *);
/* After OPEN_DONE: the backend is of no use after all. Closes the stream, and wakes the owner. */
void connector_reject(struct connector *, const struct failure *);
/* After OPEN_DONE: the TLS with the upstream, and never that with a parent. NULL if none. */
SSL *connector_ssl(const struct connector *);
/* Up to now, whatever has come of it. */
struct open_times connector_times(const struct connector *);
/* NULL is ignored. */
void connector_free(struct connector *);
