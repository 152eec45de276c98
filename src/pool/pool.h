/*
 * Who gets which connection, and when one dies. A pure state machine with no sockets and no clock:
 * tell it what happened, then call pool_next() until it has nothing more to do, and again by
 * pool_deadline(). The caller owns every route, connection and lease, but only the pool writes
 * them. docs/architecture.md states its rules.
 */
#pragma once

#include "base/timer.h"
#include "net/address.h"
#include "pool/close_reason.h"
#include "pool/fairness.h"
#include "pool/safe_age.h"

enum conn_state {
    CONN_DIALING, /* for its waiters */
    CONN_SPARE,   /* dialling, with no waiter */
    CONN_IDLE,
    CONN_KEPT,       /* idle, and for one client alone */
    CONN_VALIDATING, /* takes no new lease until it passes; may hold some */
    CONN_SHARED,     /* leased, with room for more leases */
    CONN_BUSY,       /* leased, and full or retiring */
    CONN_CLOSING,    /* counts against no limit; waits for its POOL_CLOSE */
    CONN_STATES,
};

/* What a request asks for. A connection that was offered HTTP/2 and declined it serves both. */
enum http_kind {
    KIND_HTTP1 = 1,
    KIND_HTTP2 = 2,
};

/* Which connections a request may take. */
struct needs {
    const struct address_pair *pair; /* that its app chose, or NULL; must outlast the lease */
    enum http_kind kind;
    bool fresh;     /* only one that is opened for it */
    bool no_replay; /* an idle one only at an age that is known to be safe */
    bool is_write;
    bool alone; /* one that carries nothing else, unless the limits allow no other */
};

TAILQ_HEAD(conn_list, pool_conn);
TAILQ_HEAD(lease_list, lease);

struct pool_conn {
    struct pool_route *route;
    enum conn_state state;
    enum close_reason retiring; /* takes no new lease, and closes with its last one */
    unsigned kinds;             /* of request that it serves */
    struct address_pair pair;
    bool is_chosen; /* it was dialled for that pair, so it serves no other request */
    bool is_kept;   /* for one client */

    struct lease_list waiters; /* for its dial or its validation */
    unsigned waiting, leases;
    unsigned alone;    /* how many of those two want it to themselves */
    unsigned capacity; /* 1 for HTTP/1, the stream limit for HTTP/2; for a dial, what is expected */
    unsigned requests; /* leases so far, apart from those that went unused */
    unsigned jitter;   /* thousandths of the ttl that it gives up */
    mono_t born;       /* when it began to dial, and then when it was ready */
    mono_t idle_since;
    duration_t hinted_age; /* the idle age that the upstream's Keep-Alive allows */
    TAILQ_ENTRY(pool_conn) route_link, state_link, pool_link;
    struct timer timer;
};

enum lease_state {
    LEASE_NONE,
    LEASE_PENDING,  /* no connection is on its way */
    LEASE_WAITING,  /* for `conn` to be dialled or validated */
    LEASE_ANSWERED, /* waits for its POOL_GRANT or POOL_REJECT */
    LEASE_HELD,
};

enum rejection {
    REJECT_NONE,
    REJECT_QUEUE_FULL,
    REJECT_TIMEOUT,
    REJECT_DIAL_FAILED,
};

/* Zeroed is LEASE_NONE. A held lease is in no list, and may be moved. */
struct lease {
    enum lease_state state;
    enum rejection rejection;
    struct needs needs;
    bool reused;  /* its connection was not opened for it */
    bool delayed; /* by a limit or a validation request, and not only by a dial or a PING */
    struct pool_route *route;
    struct pool_conn *conn;
    mono_t since;
    duration_t conn_idled;         /* how long the connection had been idle */
    TAILQ_ENTRY(lease) queue_link; /* among all of its route's waiters */
    TAILQ_ENTRY(lease) link;       /* in the list that its state names */
};

/* What became of a lease. */
enum outcome {
    OUTCOME_UNUSED, /* nothing was sent */
    OUTCOME_ANSWERED,
    OUTCOME_CROSSED,   /* the upstream had closed the idle connection before the request came */
    OUTCOME_LOST,      /* the path had forgotten it: a reset came at once, or nothing at all */
    OUTCOME_FAILED,    /* in any other way */
    OUTCOME_ABANDONED, /* by its app */
};

struct lease_end {
    enum outcome outcome;
    enum close_reason close; /* why the connection can't go on, if it can't */
    bool keeps;              /* it may go on only with this client */
};

struct pool_gauges {
    unsigned leased, available, pending;
};

struct pool_route {
    struct pool_limits limits;
    unsigned dial_capacity; /* how many waiters a dial for HTTP/2 is expected to serve */
    duration_t round_trip;
    duration_t hinted_age; /* of the last connection used; applies to those not used yet */
    struct safe_age safe_age;
    unsigned failed_dials; /* in a row */

    bool keeps_warm;
    unsigned warm_kinds;      /* min_idle applies to each of these */
    enum http_kind warm_kind; /* of the next dial for it */
    mono_t warming_paused_until;

    struct conn_list conns; /* all that count against the limits */
    unsigned size;
    struct conn_list in_state[CONN_STATES]; /* each in order of entry */
    unsigned count[CONN_STATES];

    struct lease_list queue, pending; /* all waiters, and the pending ones; oldest first */
    unsigned pending_count;
    uint64_t queued_at_route_max, queued_at_total_max; /* requests that each limit made wait */

    struct pool_gauges gauges, peaks; /* as it was last served, and their highest values */
    struct claim claim;
    TAILQ_ENTRY(pool_route) changed_link;
    struct timer timer;
};

struct pool {
    unsigned size, max_total;
    struct pool_gauges gauges, peaks; /* of all routes together */
    mono_t now;
    unsigned random;
    void (*wake)(struct pool *);
    bool awake; /* from a wake until pool_next() has nothing more */

    struct conn_list evictable; /* spare dials, then the idle from the longest idle */
    struct conn_list due;       /* for a POOL_CLOSE or a POOL_VALIDATE */
    struct lease_list answered;
    TAILQ_HEAD(, pool_route) changed;
    struct fairness fairness;
    struct timers conn_timers, route_timers;
};

enum pool_verb {
    POOL_GRANT,    /* `lease` now holds `conn` */
    POOL_REJECT,   /* `lease` is over; see its `rejection` */
    POOL_DIAL,     /* open one on `route`, for `lease` if set; call pool_conn_add() first */
    POOL_VALIDATE, /* check `conn` by a round trip, then call pool_conn_validated() or retire it */
    POOL_CLOSE,    /* close and free `conn`; see its `retiring` */
};

struct pool_action {
    enum pool_verb verb;
    struct pool_route *route;
    struct pool_conn *conn;
    struct lease *lease;
};

struct pool_snapshot {
    struct pool_gauges gauges; /* as pool_next() left them */
    unsigned size;
    unsigned failed_dials; /* in a row, up to now */
    bool held_back;        /* by max_total */
    uint64_t queued_at_route_max, queued_at_total_max;
    duration_t learned_idle_timeout; /* the age of the last idle close; NEVER if there was none */
};

/* `wake` asks the caller to run pool_next() soon, but not from inside that call. */
void pool_init(struct pool *, unsigned max_total, unsigned seed, void (*wake)(struct pool *));
void pool_destroy(struct pool *);
void pool_set_max_total(struct pool *, unsigned max_total);
bool pool_next(struct pool *, mono_t now, struct pool_action *);
mono_t pool_deadline(const struct pool *);
/* Closes a spare dial, or else the longest-idle connection. False if there is none. */
bool pool_evict_idle(struct pool *);

void pool_route_init(struct pool_route *, const struct pool_limits *);
/* For a route with no connections and no leases, once pool_next() has nothing more to do. */
void pool_route_destroy(struct pool *, struct pool_route *);
/* Applies new limits to the connections and waiters that it has. */
void pool_route_set_limits(struct pool *, struct pool_route *, const struct pool_limits *);
/* Whether min_idle applies, and to which kinds of connection. */
void pool_route_keep_warm(struct pool *, struct pool_route *, bool keep_warm, unsigned kinds);
void pool_route_set_dial_capacity(struct pool_route *, unsigned capacity);
/* The route leads elsewhere now, so what it has learned of its connections no longer holds. */
void pool_route_forget_upstream(struct pool_route *);
void pool_route_set_round_trip(struct pool_route *, duration_t round_trip);

/*
 * `since` is now, or its first time for a request that asks again and keeps its place. `kept` is
 * the connection that is kept for its client, or NULL.
 */
void pool_request(struct pool *, mono_t now, struct lease *, struct pool_route *, struct needs,
                  mono_t since, struct pool_conn *kept);
/* From now on the waiter takes only the dial that it waits for, or else one of its own. */
void pool_keep_to_dial(struct lease *);
/* Its request has found the path lost. The lease goes on, as the path may yet come back. */
void pool_lease_lost(struct pool *, mono_t now, const struct lease *);
/* With a zeroed end, this also cancels a wait. */
void pool_release(struct pool *, mono_t now, struct lease *, struct lease_end);

void pool_conn_add(struct pool *, struct pool_conn *, const struct pool_action *dial);
/* `pair` is what it is connected by. One that was dialled for a pair goes on serving that one. */
void pool_conn_ready(struct pool *, mono_t now, struct pool_conn *, enum http_kind,
                     unsigned capacity, const struct address_pair *pair);
/* The dial failed: closes it, and rejects the waiters for whom that is the answer. */
void pool_conn_failed(struct pool *, mono_t now, struct pool_conn *);
void pool_conn_set_capacity(struct pool *, mono_t now, struct pool_conn *, unsigned capacity);
/* The upstream said that it closes connections idle for `timeout`. */
void pool_conn_hint(struct pool_conn *, duration_t timeout);
/* The upstream ended it while it carried no request. */
void pool_conn_closed(struct pool *, mono_t now, struct pool_conn *, enum close_reason);
/* Closes it now, or with its last lease. The first reason given stands. */
void pool_conn_retire(struct pool *, struct pool_conn *, enum close_reason);

/* The caller has begun to validate it, idle or leased. It takes no new lease until that ends. */
void pool_conn_validating(struct pool *, struct pool_conn *);
void pool_conn_validated(struct pool *, mono_t now, struct pool_conn *);
/* A validation left it unfit for use. Its waiter gets a new one, not another validation. */
void pool_conn_replace(struct pool *, struct pool_conn *, enum close_reason);
/* The same after no answer since `asked_at`. The route's idle connections close too. */
void pool_conn_unresponsive(struct pool *, struct pool_conn *, mono_t asked_at);

/* The highest gauges since the last such call. */
struct pool_gauges pool_route_take_peaks(struct pool_route *);
struct pool_gauges pool_take_peaks(struct pool *);
struct pool_snapshot pool_route_snapshot(const struct pool_route *);
/* The setting that keeps the route from dialling now, for a rejection's message. */
const char *pool_route_limit_reached(const struct pool *, const struct pool_route *);
const char *pool_conn_state_name(enum conn_state);

static inline bool pool_is_full(const struct pool *pool)
{
    return pool->size >= pool->max_total;
}

static inline bool pool_conn_is_dialing(const struct pool_conn *conn)
{
    return conn->state <= CONN_SPARE;
}

static inline bool pool_conn_is_idle(const struct pool_conn *conn)
{
    return conn->state == CONN_IDLE || conn->state == CONN_KEPT;
}
