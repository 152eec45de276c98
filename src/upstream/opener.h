/* Opens a stream to a route's upstream: dials, passes through a parent proxy, and starts TLS. */
#pragma once

#include "net/dialer.h"
#include "upstream/upstreams.h"

struct open_plan {
    bool through_parent; /* by CONNECT; otherwise a parent is itself the far end */
    bool tls;
    enum alpn_offer alpn;
    bool public_only; /* see struct dialer */
};

enum open_phase {
    OPEN_DIALING,
    OPEN_ASKING_PARENT,
    OPEN_HANDSHAKING,
    OPEN_DONE,
    OPEN_FAILED,
};

struct opener {
    struct route *route;
    struct stream *stream;
    struct open_plan plan;
    enum open_phase phase;
    mono_t began, connected, deadline;
    union address address;
    struct failure failure;

    bool dials_parent;
    struct dialer dialer;
    struct buf to_parent, from_parent;
    uint32_t scanned;
    unsigned interim_replies;
};

/* `stream` is closed now, and is the caller's to close whatever comes of it. */
struct opener *opener_new(struct route *, struct open_plan, struct stream *stream,
                          struct task *owner);
/* Call it whenever the owner is woken, until it is done or has failed. */
enum open_phase opener_step(struct opener *);
/* Up to now, whatever has come of it. */
struct open_times opener_times(const struct opener *);
/* NULL is ignored. */
void opener_free(struct opener *);

void fail_as_refused_by_parent(struct failure *, unsigned status);
