/* One pooled connection, and the transport that carries calls on it. */
#pragma once

#include "http/body.h"
#include "upstream/connector.h"

struct call;
struct connection;

/* A protocol. Except for the last four, which may be NULL together, each has all of these. */
struct transport {
    enum http_kind kind;

    /*
     * For a connection that is being opened. Call it whenever that is woken, until it returns how
     * many requests the connection takes at once, or sets the failure.
     */
    unsigned (*start)(struct connection *, struct failure *);
    /* False if the connection can't take the call. Nothing was sent then. */
    bool (*begin)(struct call *);
    void (*send)(struct call *);
    /* As call_read_head() and call_read_body(). A failure is left in the call. */
    enum parse_result (*read_head)(struct call *, struct head *);
    enum parse_result (*read_body)(struct call *, struct body_piece *);
    /* Lets go of the connection, and says what became of the lease. */
    struct lease_end (*end)(struct call *);

    void (*run)(struct connection *); /* whenever the connection's task is woken */
    void (*validate)(struct connection *);
    void (*free)(struct connection *);

    /* For a transport that gives a call the whole socket. See call.h. */
    uint64_t (*unread)(const struct call *);
    bool (*can_splice)(const struct call *);
    enum parse_result (*splice)(struct call *, struct pipe *);
    /* After a 101: takes the socket out of the pool, with the bytes that followed the head. */
    void (*take_stream)(struct call *, struct stream *into, struct buf *early_bytes);
};

/* One call at a time, whose owner reads and writes the socket. */
extern const struct transport http1_transport;
/* Many calls at once. The connection's own task reads and writes the socket. */
extern const struct transport http2_transport;

struct connection {
    struct pool_conn pool;
    struct route *route;
    struct task task;
    struct stream stream;
    struct connector *connector; /* until it is established */
    struct backend *backend;     /* from then on */
    struct backend_use use;
    unsigned bad_statuses; /* in a row */
    struct host_watch dns;
    struct open_times times;
    bool has_retransmitted;         /* by the end of its dial, or of its latest PING */
    bool is_preconnected;           /* it was opened for a request that had yet to come */
    bool was_asked_for_certificate; /* in its handshake */
    bool dead;                      /* nothing more can be sent on it */
    bool drained;

    const struct transport *transport;
    void *session; /* the transport's */
    TAILQ_HEAD(, call) calls;
    struct pin *pin;
};

/* See pin.h. */
struct pin {
    struct connection *conn; /* NULL once a kept one has closed */
    struct lease lease;      /* held after a login */
    struct task *owner;      /* woken if the connection dies or is drained */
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

/* Whether the upstream has acknowledged a byte after the socket's first `offset`. */
bool connection_has_delivered(const struct connection *, uint32_t offset);

/* A final status has come on it. That tells of its own health, and of its backend's. */
void connection_note_status(struct connection *, unsigned status);

/* For the task of an established connection. */
void connection_run(struct task *);
void connection_retire(struct connection *, enum close_reason);
void connection_free(struct connection *);

/* What a transport finds out about the connection, apart from the outcome of a lease */

/* The upstream has ended it. That tells its idle timeout, if it carried nothing. */
void connection_note_close(struct connection *, enum close_reason);
/* The upstream allows this many requests at once. */
void connection_note_capacity(struct connection *, unsigned capacity);
/* Bytes came that nobody asked for. `is_body` if they may be a body after a reply that has none. */
void connection_note_stray(struct connection *, bool is_body);
/* The upstream asks for HTTP/1.1. False if the rule doesn't allow that. */
bool connection_note_http1_required(struct connection *);

/*
 * Closes idle connections now, and leased ones on release, and lets clients share the next ones.
 * Returns how many it affects.
 */
unsigned route_drain(struct route *);
