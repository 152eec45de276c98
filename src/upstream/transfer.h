/*
 * One request and its response, on one connection. Both are HTTP/1.1 text here; a transport sends
 * that as it is, or translates it. Nothing here retries or waits for a lease: a call does.
 */
#pragma once

#include "base/loop.h"
#include "http/body.h"
#include "http/parser.h"
#include "net/address.h"
#include "pool/close_reason.h"

/* How much of a body is kept for a replay, and how much may wait to be sent. */
#define TRANSFER_WINDOW (64 * KIB)

struct connection;
struct pipe;

/* What a failure before any response says about sending the request again. */
enum loss {
    LOSS_FINAL,
    LOSS_CONNECTION_DIED, /* it may have been acted on, if any of it was written */
    LOSS_REFUSED,         /* the upstream says that it was not acted on */
    LOSS_OUTRUN,          /* the same, as the connection had served its share */
};

/* The part that starts over with each connection. */
struct attempt {
    struct connection *conn;
    struct h2_stream *h2;
    mono_t began;
    mono_t active_at; /* when bytes last moved, or began to wait */

    size_t sent;        /* of `request` */
    bool begun_writing; /* so the connection may hold part of it */
    bool written;       /* some of it has left this host */
    bool send_failed;   /* the rest is discarded; a response may still be readable */
    bool acknowledged;
    uint32_t offset; /* what the stream had written before it */

    size_t taken; /* of `response`: lent to the caller until its next call */
    uint32_t scanned;
    bool heard;
    unsigned status; /* of the final head; 0 before it */
    bool keep_alive;
    struct body body;

    enum loss loss;
    enum close_reason spoiled; /* why the connection can't go on */
};

struct transfer {
    struct task *owner;
    const union address *client; /* NULL for keepwarm's own requests */
    TAILQ_ENTRY(transfer) link;

    struct buf request;
    size_t head_size;
    enum framing framing;
    uint64_t body_size; /* so far */
    bool request_ended;
    bool whole; /* `request` still starts with its head */
    bool must_arrive;
    bool is_head, wants_upgrade, wants_trailers, awaits_continue;

    struct buf response;
    struct attempt attempt;
    struct failure failure; /* its type is ERROR_NONE until there is one */
};

struct transport {
    /* False if the connection turns out to be dead; it is then retired, and nothing was sent. */
    bool (*begin)(struct transfer *);
    /* Sends what it can of `request`, from `sent` on. */
    void (*send)(struct transfer *);
    /* Appends to `response`, like stream_fill(). Before IO_ERROR it sets the failure. */
    ssize_t (*receive)(struct transfer *, size_t room);
    /* Lets go of the connection, and says why that can't serve another request, if it can't. */
    enum close_reason (*end)(struct transfer *);
};

/* For a zeroed transfer. The caller then writes the head to `request`, and sets `head_size`. */
void transfer_init(struct transfer *, struct task *owner);
void transfer_destroy(struct transfer *);

bool transfer_begin(struct transfer *, struct connection *);
/* It may begin again afterwards, if it is still whole. */
enum close_reason transfer_end(struct transfer *);

bool transfer_has_room(const struct transfer *);
void transfer_add_body(struct transfer *, const struct body_piece *, bool last);
void transfer_send(struct transfer *);
bool transfer_has_arrived(const struct transfer *);
bool transfer_request_sent(const struct transfer *);

/* Each interim head, then the final one. What they lend lasts until the next call. */
enum parse_result transfer_read_head(struct transfer *, struct head *);
enum parse_result transfer_read_body(struct transfer *, struct body_piece *);
/* Drops what was lent, so that `response` holds only what is still unread. */
void transfer_take_back(struct transfer *);

static inline bool transfer_response_read(const struct transfer *transfer)
{
    return transfer->attempt.status && body_is_done(&transfer->attempt.body);
}

/* Whether enough of a sized body is left, on a plain socket, to be worth a pipe. */
bool transfer_can_splice(struct transfer *);
enum parse_result transfer_splice(struct transfer *, struct pipe *);
