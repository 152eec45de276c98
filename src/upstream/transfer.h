/*
 * One request and its response, as messages: a head, data, trailers and an end. A transport carries
 * them in its own protocol. Nothing here retries or waits for a lease: a call does.
 */
#pragma once

#include "base/loop.h"
#include "http/body.h"
#include "http/parser.h"
#include "http/request.h"
#include "net/address.h"
#include "pool/close_reason.h"

/* How much of a body is kept for a replay, and how much may wait to be sent. */
#define TRANSFER_WINDOW (64 * KIB)

/* What a failure before any response says about sending the request again. */
enum loss {
    LOSS_FINAL,
    LOSS_CONNECTION_DIED, /* it may have been acted on, if any of it was written */
    LOSS_REFUSED,         /* the upstream says that it was not acted on */
    LOSS_GOING_AWAY,      /* the same, from a connection that served others and is now closing */
};

/* The part that starts over with each connection. The transport keeps it up to date. */
struct attempt {
    struct connection *conn;
    void *stream; /* the transport's own state for it, if it needs any */
    bool reused;  /* the connection was not opened for it */
    duration_t conn_idled;
    mono_t began;
    mono_t active_at; /* when bytes last moved, or began to wait */

    uint32_t offset;  /* what the socket had taken before it */
    size_t sent;      /* of `body` */
    bool written;     /* some of it has left this host */
    bool caught_up;   /* all has left that the app has given so far */
    bool send_failed; /* the rest is discarded; a response may still be readable */

    bool unresponsive; /* its connection has failed a check, but may yet answer */
    bool heard;
    unsigned status; /* of the final head; 0 before it */
    bool response_read;

    enum loss loss;
    enum close_reason spoiled; /* why the connection can't go on */
};

struct transfer {
    struct task *owner;
    const union address *client; /* NULL for keepwarm's own requests */
    TAILQ_ENTRY(transfer) link;

    struct request request;
    struct buf body, trailers;
    uint64_t body_size; /* so far */
    bool request_ended;
    bool whole; /* `body` still starts at its first byte */
    bool is_head, is_write, awaits_continue, needs_http1;
    bool owed_continue; /* the upstream has sent none, even if the app no longer awaits it */
    bool must_arrive;   /* see call_insist() */

    struct attempt attempt;
    struct failure failure; /* its type is ERROR_NONE until there is one */
};

/* For a zeroed transfer. It keeps nothing of `head`. */
void transfer_init(struct transfer *, struct task *owner, const struct head *,
                   const struct request_changes *);
void transfer_destroy(struct transfer *);

bool transfer_has_room(const struct transfer *);
void transfer_add_body(struct transfer *, const struct body_piece *, bool last);
/* Lets go of what has been sent, unless it is worth keeping for a replay. */
void transfer_drop_sent(struct transfer *);

static inline struct slice transfer_unsent(const struct transfer *transfer)
{
    return slice_from(buf_slice(&transfer->body), transfer->attempt.sent);
}

static inline bool transfer_request_sent(const struct transfer *transfer)
{
    return transfer->request_ended && transfer->attempt.caught_up && !transfer->attempt.send_failed;
}

/* For a transport: bytes of it have moved, in either direction. */
static inline void transfer_note_progress(struct transfer *transfer)
{
    transfer->attempt.active_at = task_now(transfer->owner);
}
