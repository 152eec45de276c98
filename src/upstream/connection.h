/* One pooled connection, and the transport that carries transfers on it. */
#pragma once

#include "upstream/connector.h"
#include "upstream/transfer.h"

/* A protocol. Except for the last four, which may be NULL together, each has all of these. */
struct transport {
    bool multiplexes;

    /*
     * For a connection that is being opened. Call it whenever that is woken, until it returns how
     * many requests the connection takes at once, or sets the failure.
     */
    unsigned (*start)(struct connection *, struct failure *);
    /* False if the connection can't take the transfer. Nothing was sent then. */
    bool (*begin)(struct transfer *);
    void (*send)(struct transfer *);
    /* As call_read_head() and call_read_body(). A failure is left in the transfer. */
    enum parse_result (*read_head)(struct transfer *, struct head *);
    enum parse_result (*read_body)(struct transfer *, struct body_piece *);
    /* Lets go of the connection, and says why that can't serve another request, if it can't. */
    enum close_reason (*end)(struct transfer *);

    void (*run)(struct connection *); /* whenever the connection's task is woken */
    void (*validate)(struct connection *);
    void (*free)(struct connection *);

    /* For a transport that gives a transfer the whole socket. See call.h. */
    uint64_t (*unread)(const struct transfer *);
    bool (*can_splice)(const struct transfer *);
    enum parse_result (*splice)(struct transfer *, struct pipe *);
    void (*take_stream)(struct transfer *, struct stream *into, struct buf *early_bytes);
};

/* One transfer at a time, whose owner reads and writes the socket. */
extern const struct transport http1_transport;
/* Many transfers at once. The connection's own task reads and writes the socket. */
extern const struct transport http2_transport;

struct connection {
    struct pool_conn pool;
    struct route *route;
    struct task task;
    struct stream stream;
    struct connector *connector; /* until it is established */
    struct backend *backend;     /* from then on */
    struct backend_use use;
    struct status_run statuses;
    unsigned capacity; /* how many requests it can carry at once */
    struct host_watch dns;
    struct open_times times;
    bool single_use; /* opened as HTTP/1 on a route that prefers HTTP/2 */
    bool dead;       /* nothing more can be sent on it */
    bool drained;

    const struct transport *transport;
    void *session; /* the transport's */
    TAILQ_HEAD(, transfer) transfers;
    struct pin *pin;
};

/* A connection that a login has tied to one client, between that client's requests. */
struct pin {
    struct lease lease;
    struct task *owner; /* woken if the connection dies or is drained */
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

/* Starts an attempt. False as for `begin`. */
bool connection_begin(struct connection *, struct transfer *, bool reused, duration_t idled);
/* The transfer may begin again afterwards, if it is still whole. */
enum close_reason connection_end(struct connection *, struct transfer *);
/* Whether the upstream has acknowledged a byte after the socket's first `offset`. */
bool connection_has_delivered(const struct connection *, uint32_t offset);

/* What the pool is told of its capacity: a backend on trial gets one request at a time. */
unsigned connection_offered_capacity(const struct connection *);
void connection_set_capacity(struct connection *, unsigned capacity);
/* A final status has come on it. That tells of its own health, and of its backend's. */
void connection_note_status(struct connection *, unsigned status);

/* For the task of an established connection. */
void connection_run(struct task *);
void connection_retire(struct connection *, enum close_reason);
/* The upstream ended it after it had idled for `age`. */
void connection_dropped(struct connection *, duration_t age, enum close_reason);
void connection_free(struct connection *);

/* Closes idle connections now, and leased ones on release. Returns how many it affects. */
unsigned route_drain(struct route *);
