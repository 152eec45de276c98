/* One try of a call on one connection, and what it shows of that connection. */
#pragma once

#include "upstream/connection.h"

/* What a failure before any response says about sending the request again. */
enum loss {
    LOSS_FINAL,
    LOSS_CONNECTION_DIED, /* it may have been acted on, if any of it was written */
    LOSS_REFUSED,         /* the upstream says that it was not acted on */
    LOSS_GOING_AWAY,      /* the same, from a connection that served others and is now closing */
};

enum sending {
    SENDING_BEHIND,
    SENDING_CAUGHT_UP, /* all has left that the app has given so far */
    SENDING_FAILED,    /* the rest is discarded; a response may still be readable */
};

enum receiving {
    RECEIVED_NOTHING,
    RECEIVING_HEAD,
    RECEIVING_BODY,
    RECEIVED_ALL,
};

struct attempt {
    struct connection *conn;
    TAILQ_ENTRY(call) link; /* among its connection's */
    void *stream;           /* the transport's own state for it, if it needs any */
    bool reused;            /* the connection was not opened for it */
    duration_t conn_idled;
    mono_t began;
    mono_t
        written_at; /* when the first of it left this host; until then 0, and it can be withdrawn */
    mono_t active_at; /* when bytes last moved, or began to wait */

    enum sending sending;
    uint32_t offset;   /* what the socket had taken before it */
    size_t sent;       /* of the call's `body` */
    struct pipe *pipe; /* holds bytes that go before the unsent `body`, or is NULL */

    enum receiving receiving;
    unsigned status;   /* of the final head; 0 before it */
    bool unresponsive; /* its connection has failed a check, but may yet answer */
    bool irregular;    /* its response had to be mended */

    enum loss loss;
    enum close_reason spoiled; /* why the connection can't go on */
};

/* False if the connection can't take the call. Nothing was sent then. */
bool attempt_begin(struct call *, struct connection *, bool reused, duration_t idled);
/* The call may begin again afterwards, if it is still whole. */
struct lease_end attempt_end(struct call *);

/* For a transport that is ending it, before that closes the socket. */
enum outcome attempt_outcome(const struct call *);
/* Whether none of it has been acknowledged, although that is overdue. Asks the kernel. */
bool attempt_is_lost(const struct attempt *);
/* A write goes on waiting after that, so the pool is told at once, and spares the next ones. */
void attempt_note_lost(struct call *);

/* Gives its pipe back, if it has one. */
void attempt_drop_pipe(struct attempt *);
