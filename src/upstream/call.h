/*
 * A request to a route and its response, as messages: a head, data, trailers and an end. A call
 * gets a connection, has a transport carry it, and makes any replay. The owner is woken when it may
 * be able to go on. The owner may read the fields, and the transport keeps `attempt` up to date.
 */
#pragma once

#include "http/body.h"
#include "http/request.h"
#include "upstream/attempt.h"
#include "upstream/pin.h"
#include "upstream/replay.h"
#include "upstream/waiter.h"

/* How much of a body is kept for a replay, and how much may wait to be sent. */
#define CALL_WINDOW (64 * KIB)

struct call_plan {
    struct route *route; /* the caller holds it until call_finish() */
    struct task *owner;
    const union address *client;     /* NULL for keepwarm's own requests */
    const struct address_pair *pair; /* that the app chose, or NULL; must outlast the call */
    bool would_dial;  /* going direct, the app would have opened a connection for it */
    bool public_only; /* may not reach loopback or link-local addresses */
    struct pin **pin; /* the client's; a call may use, make or end one */
    struct task *pin_owner;
};

/* For the access log. */
struct call_record {
    bool reused, retried;
    bool sent;             /* some of the request went out; final after call_finish() */
    union address address; /* of the last connection that it held; AF_UNSPEC if none */
    duration_t waited;     /* for a connection, apart from opening it */
    duration_t saved;      /* the handshake that it did not wait for, less `waited` */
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
    struct waiter waiter;
    struct lookup lookup;
    mono_t started_at, asked_at;
    bool logs_in, has_pinned_lease;
    bool no_replay; /* by the retry rule, or because its body will not be kept */
    struct replay replay;
    struct call_record record;

    struct request request;
    struct buf body, trailers;
    uint64_t body_size; /* so far */
    bool request_ended;
    bool whole; /* `body` still starts at its first byte */
    bool is_head, is_write;
    bool awaits_continue; /* the app was told to wait for a 100 Continue that has not come */
    /*
     * The owner may set this. Otherwise a request that has not arrived when its call ends is reset,
     * or the kernel would deliver it late.
     */
    bool must_arrive;
    bool takes_chunks; /* the owner may set this, to get pieces as from body_read_chunks() */

    bool was_asked_for_certificate; /* of a client, after the handshake of its connection */

    struct attempt attempt;
    struct failure failure; /* its type is ERROR_NONE until there is one */
};

/* For a zeroed call. It keeps nothing of the head. */
void call_init(struct call *, const struct call_plan *, const struct head *request,
               const struct request_changes *);
/* The same, and it then goes on to get a connection. */
void call_start(struct call *, const struct call_plan *, const struct head *request,
                const struct request_changes *);
/* Complete or not. The connection goes back to the pool if it is fit to. Safe to repeat. */
void call_finish(struct call *);

/* The request's body. It is bounded if added to only while there is room. Then call_send(). */
bool call_has_room(const struct call *);
void call_add_body(struct call *, const struct body_piece *, bool last);
/* Whether more of the body may come in a pipe. The call then takes that, with what it holds. */
bool call_can_take_pipe(const struct call *);
void call_add_pipe(struct call *, struct pipe *, bool last);
/* Takes a connection once there is one, and sends what it can. */
void call_send(struct call *);

/* Whether the next call_send() may write. Nothing else does, not even for a replay. */
static inline bool call_has_connection(const struct call *call)
{
    return call->waiter.lease.state == LEASE_HELD;
}

static inline struct slice call_unsent(const struct call *call)
{
    return slice_from(buf_slice(&call->body), call->attempt.sent);
}

static inline bool call_request_sent(const struct call *call)
{
    return call->request_ended && call->attempt.sending == SENDING_CAUGHT_UP;
}

/* Whether the upstream may still take more of the request. */
static inline bool call_can_send(const struct call *call)
{
    return call->state != CALL_OVER && call->attempt.sending != SENDING_FAILED;
}

/* Whether it is the upstream that must act next, and not the app. */
static inline bool call_awaits_upstream(const struct call *call)
{
    return call->request_ended || call->awaits_continue || call->attempt.sending == SENDING_BEHIND;
}

/* Whether the upstream has acknowledged or answered some of this attempt. Asks the kernel. */
bool call_has_arrived(const struct call *);
/*
 * Up to when it has waited for nothing but an ordinary dial or PING, or 0 if it has waited for
 * more. While the dial goes on, that is the time at which it stops being ordinary.
 */
mono_t call_ordinary_dial_end(const struct call *);

/*
 * Each interim head, the final one, then pieces of the body until it is read. What they lend lasts
 * until the next call. PARSE_MORE is to wait; after PARSE_FAILED, see `failure`.
 */
enum parse_result call_read_head(struct call *, struct head *);
enum parse_result call_read_body(struct call *, struct body_piece *);
bool call_can_splice(const struct call *);
enum parse_result call_splice(struct call *, struct pipe *);

/* The bytes known to be left before the connection is reusable; UINT64_MAX if it never is. */
uint64_t call_unread_cost(const struct call *);

/* For a transport: bytes of it have moved, in either direction. */
static inline void call_note_progress(struct call *call)
{
    call->attempt.active_at = task_now(call->plan.owner);
}
