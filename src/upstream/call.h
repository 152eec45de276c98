/*
 * A request to a route, from asking for a connection to the end of the response, in whichever
 * protocol and with any replay. The owner is woken when it may be able to go on.
 */
#pragma once

#include "http/writer.h"
#include "upstream/connection.h"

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
    CALL_VETTING,
    CALL_QUEUED,
    CALL_ACTIVE,
    CALL_OVER, /* it holds no connection: complete, or failed */
};

struct call {
    struct call_plan plan;
    TAILQ_ENTRY(call) link; /* among its route's */
    enum call_state state;
    struct lease lease;
    struct host_watch vetting;
    mono_t asked_at;
    bool needs_http1, pins;
    bool repeatable; /* sending it twice does no harm */
    bool replayed;
    unsigned refusals;
    struct call_record record;
    struct transfer transfer;
};

/* For a zeroed call. */
void call_start(struct call *, const struct call_plan *, const struct head *request,
                const struct request_changes *);
/* Complete or not. The connection goes back to the pool if it is fit to. */
void call_finish(struct call *);

/* The request's body. It is bounded if added to only while there is room. Then call_send(). */
bool call_has_room(const struct call *);
void call_add_body(struct call *, const struct body_piece *, bool last);
/* Takes a connection once there is one, and sends what it can. */
void call_send(struct call *);
bool call_request_sent(const struct call *);
/* Whether the next call_send() may write. Nothing else does, not even for a replay. */
bool call_has_connection(const struct call *);
/* Whether some of this attempt has been written. Until then, call_finish() withdraws it all. */
bool call_has_begun(const struct call *);
/* Whether the upstream has acknowledged or answered some of this attempt. Asks the kernel. */
bool call_has_arrived(const struct call *);
/*
 * A request that has not arrived when its call ends is reset, or the kernel would deliver it late.
 * After this, it is left to arrive.
 */
void call_insist(struct call *);
/* Whether the upstream may still take more of the request. */
bool call_can_send(const struct call *);
/* Whether the client was told to wait for a 100 Continue that has not come. */
bool call_awaits_continue(const struct call *);

/*
 * Each interim head, the final one, then pieces of the body until it is read. What they lend lasts
 * until the next call. PARSE_MORE is to wait; after PARSE_FAILED, see call_failure().
 */
enum parse_result call_read_head(struct call *, struct head *);
enum parse_result call_read_body(struct call *, struct body_piece *);
bool call_can_splice(struct call *);
enum parse_result call_splice(struct call *, struct pipe *);
bool call_response_read(const struct call *);
const struct failure *call_failure(const struct call *);

/* The bytes known to stand between here and a reusable connection; UINT64_MAX if reading on won't
 * help. */
uint64_t call_unread_cost(const struct call *);

/* After a 101: takes the connection out of the pool, with the bytes that followed the head. */
void call_take_stream(struct call *, struct stream *into, struct buf *early_bytes);

/* Closes the pinned connection, if there is one. */
void pin_end(struct pin **);
/* Does so if it has died. */
void pin_check(struct pin **);

/* For upstreams.c: the pool has granted or rejected this lease. */
static inline struct call *call_of(struct lease *lease)
{
    return CONTAINER_OF(lease, struct call, lease);
}
void call_answered(struct call *);
