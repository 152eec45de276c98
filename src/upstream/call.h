/*
 * A request to a route, from asking for a connection to the end of the response, in whichever
 * protocol and with any replay. The owner is woken when it may be able to go on.
 */
#pragma once

#include "http/writer.h"
#include "upstream/pin.h"
#include "upstream/replay.h"

struct call_plan {
    struct route *route; /* the caller holds it until call_finish() */
    struct task *owner;
    const union address *client;
    bool public_only; /* may not reach loopback or link-local addresses */
    struct pin **pin; /* the client's; a call may use, make or end one */
};

/* For the access log. */
struct call_record {
    bool reused, retried;
    bool sent;             /* some of the request went out; final after call_finish() */
    union address address; /* of the last connection that it held; AF_UNSPEC if none */
    duration_t waited;     /* for a connection, apart from opening it */
    struct open_times opening;
    duration_t first_byte; /* from holding a connection to the final head; -1 if none came */
};

enum call_state {
    /*
     * Before the pool is asked: so that a name which doesn't resolve holds no slot, and so that a
     * client on another host is checked against the name's addresses.
     */
    CALL_RESOLVING,
    CALL_QUEUED,
    CALL_ACTIVE,
    CALL_OVER, /* it holds no connection: complete, or failed */
};

struct call {
    struct call_plan plan;
    TAILQ_ENTRY(call) link; /* among its route's */
    enum call_state state;
    struct lease lease;
    struct lookup lookup;
    mono_t asked_at;
    bool pins, has_pinned_lease;
    bool no_replay;     /* by the retry rule, or because its body will not be kept */
    bool made_continue; /* it stands in for a 100 Continue that the upstream may yet send */
    struct replay replay;
    struct call_record record;
    struct transfer transfer;
};

/* For a zeroed call. */
void call_start(struct call *, const struct call_plan *, const struct head *request,
                const struct request_changes *);
/* Complete or not. The connection goes back to the pool if it is fit to. */
void call_finish(struct call *);

/* The request's body. It is bounded if added to only while there is room. Then call_send(). */
static inline bool call_has_room(const struct call *call)
{
    return call->state != CALL_OVER && transfer_has_room(&call->transfer);
}

static inline void call_add_body(struct call *call, const struct body_piece *piece, bool last)
{
    transfer_add_body(&call->transfer, piece, last);
}

/* Takes a connection once there is one, and sends what it can. */
void call_send(struct call *);

static inline bool call_request_sent(const struct call *call)
{
    return transfer_request_sent(&call->transfer);
}

/* Whether the next call_send() may write. Nothing else does, not even for a replay. */
static inline bool call_has_connection(const struct call *call)
{
    return call->lease.state == LEASE_HELD;
}

/* Whether some of this attempt has been written. Until then, call_finish() withdraws it all. */
static inline bool call_has_begun(const struct call *call)
{
    return call->transfer.attempt.written;
}

/* Whether the upstream has acknowledged or answered some of this attempt. Asks the kernel. */
bool call_has_arrived(const struct call *);

/*
 * A request that has not arrived when its call ends is reset, or the kernel would deliver it late.
 * After this, it is left to arrive.
 */
static inline void call_insist(struct call *call)
{
    call->transfer.must_arrive = true;
}

/* Whether the upstream may still take more of the request. */
static inline bool call_can_send(const struct call *call)
{
    return call->state != CALL_OVER && !call->transfer.attempt.send_failed;
}

/* Whether the client was told to wait for a 100 Continue that has not come. */
static inline bool call_awaits_continue(const struct call *call)
{
    return call->transfer.awaits_continue;
}

/* Whether it is the upstream that must act next, and not the app. */
bool call_awaits_upstream(const struct call *);

/*
 * Each interim head, the final one, then pieces of the body until it is read. What they lend lasts
 * until the next call. PARSE_MORE is to wait; after PARSE_FAILED, see call_failure().
 */
enum parse_result call_read_head(struct call *, struct head *);
enum parse_result call_read_body(struct call *, struct body_piece *);
bool call_is_multiplexed(const struct call *);
bool call_can_splice(const struct call *);
enum parse_result call_splice(struct call *, struct pipe *);

/* Whether the final head has been read. */
static inline bool call_is_answered(const struct call *call)
{
    return call->transfer.attempt.status != 0;
}

static inline bool call_response_read(const struct call *call)
{
    return call->transfer.attempt.response_read;
}

static inline const struct failure *call_failure(const struct call *call)
{
    return &call->transfer.failure;
}

/* The bytes known to be left before the connection is reusable; UINT64_MAX if it never is. */
uint64_t call_unread_cost(const struct call *);

/* After a 101: takes the connection out of the pool, with the bytes that followed the head. */
void call_take_stream(struct call *, struct stream *into, struct buf *early_bytes);

static inline struct call *call_of(struct lease *lease)
{
    return CONTAINER_OF(lease, struct call, lease);
}

/* For upstreams.c: the pool has granted or rejected its lease. */
void call_answered(struct call *);
