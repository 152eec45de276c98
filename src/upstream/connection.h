/* One pooled connection: opens it, watches it while idle, validates it and closes it. */
#pragma once

#include "upstream/opener.h"
#include "upstream/transfer.h"

struct connection {
    struct pool_conn pool;
    struct route *route;
    struct task task;
    struct stream stream;
    union address address;
    struct host_watch dns; /* started once it is established */
    struct open_times times;
    mono_t last_heard;
    bool dead; /* nothing more can be sent on it */

    const struct transport *transport;
    TAILQ_HEAD(, transfer) transfers;
    struct opener *opener;
    struct transfer *validation;

    /* HTTP/1 */
    bool single_use; /* opened as HTTP/1 on a route that prefers HTTP/2 */
    bool last_was_bodiless;
    bool uploading;
    uint64_t responses, hinted_responses;
    bool ends_at_parent;
    char *parent_authorization;
    struct buf rewritten; /* sent in place of the first `rewritten_from` bytes of the request */
    size_t rewritten_from;
    struct pin *pin;

    struct h2_session *h2;
};

/* A connection that a login has tied to one client, between that client's requests. */
struct pin {
    struct lease lease;
    struct task *owner; /* woken if the connection dies */
    const union address *client;
};

static inline struct connection *connection_of(struct pool_conn *conn)
{
    return CONTAINER_OF(conn, struct connection, pool);
}

static inline struct pool *connection_pool(const struct connection *conn)
{
    return &conn->route->upstreams->pool;
}

bool route_may_use_http2(const struct route *);

/* The pool's orders. */
void connection_dial(struct route *, const struct pool_action *, bool needs_http1);
void connection_validate(struct connection *);
void connection_free(struct connection *);

void connection_retire(struct connection *, enum close_reason);
/* The upstream ended it after it had idled for `age`. */
void connection_dropped(struct connection *, duration_t age, enum close_reason);
void connection_take_hint(struct connection *, struct keep_alive_hint);
