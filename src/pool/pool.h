/*
 * Who gets which connection, and when one dies. A pure state machine with no sockets and no clock:
 * tell it what happened, then call pool_next() until it has nothing more to do, and again by
 * pool_deadline(). The caller owns every route, connection and lease, but only the pool writes
 * them.
 */
#pragma once

#include "base/timer.h"
#include "pool/close_reason.h"
#include "pool/dial_health.h"
#include "pool/fairness.h"
#include "pool/idle_estimate.h"
#include "pool/warming.h"

enum conn_state {
    CONN_DIALING,   /* for the route's waiters */
    CONN_DEDICATED, /* dialling for one lease alone */
    CONN_SPARE,     /* dialling, with nobody relying on it */
    CONN_IDLE,
    CONN_VALIDATING, /* takes no new lease until it passes; may hold some */
    CONN_SHARED,     /* leased, with room for more leases */
    CONN_BUSY,       /* leased, and full or retiring */
    CONN_YIELDING,   /* leased, and takes no more for as long as its slot is wanted */
    CONN_EXPIRED,    /* leased and past its ttl; takes only waiters that can get no other slot */
    CONN_PROBE,      /* carries nothing, and stays open to see when the upstream closes it */
    CONN_CLOSING,    /* counts against no limit; waits for its POOL_CLOSE */
    CONN_STATES,
};

struct pool_conn {
    struct pool_route *route;
    enum conn_state state;
    enum close_reason retiring; /* takes no new lease, and closes with its last one */
    unsigned leases;
    unsigned capacity; /* 1 for HTTP/1, the stream limit for HTTP/2 */
    unsigned requests; /* leases so far */
    unsigned jitter;   /* thousandths of the ttl that it gives up */
    mono_t born;       /* when it began to dial, and then when it was ready */
    mono_t idle_since;
    duration_t hinted_age;    /* the idle age that the upstream's Keep-Alive allows */
    struct lease *dialed_for; /* in CONN_DEDICATED */
    TAILQ_ENTRY(pool_conn) route_link, state_link, pool_link;
    struct timer timer;
};

enum lease_state {
    LEASE_NONE,
    LEASE_WAITING,  /* in its route's queue */
    LEASE_DIALING,  /* `conn` is being dialled for it alone */
    LEASE_ANSWERED, /* waits for its POOL_GRANT or POOL_REJECT */
    LEASE_HELD,
};

enum rejection {
    REJECT_NONE,
    REJECT_QUEUE_FULL,
    REJECT_TIMEOUT,
    REJECT_DIAL_FAILED,
};

struct lease_options {
    bool fresh; /* only a connection opened for it will do */
    bool again; /* it has queued before. Unless fresh, it keeps its place and its lease_timeout */
    bool no_replay; /* so it takes an idle connection only at an age that is known to be safe */
};

/* Zeroed is LEASE_NONE. A held lease is in no list, and may be moved. */
struct lease {
    enum lease_state state;
    enum rejection rejection;
    bool fresh, no_replay; /* as in struct lease_options */
    bool reused;           /* its connection was not opened for it */
    struct pool_route *route;
    struct pool_conn *conn;
    mono_t since;
    duration_t conn_idled; /* how long the connection had been idle */
    TAILQ_ENTRY(lease) link;
};

struct pool_gauges {
    unsigned leased, available, pending;
};

TAILQ_HEAD(conn_list, pool_conn);
TAILQ_HEAD(lease_list, lease);

struct pool_route {
    struct pool_limits limits;
    unsigned dial_capacity; /* how many waiters one dial is expected to serve */
    duration_t round_trip;
    bool validates_locally; /* its last validation made no round trip */
    duration_t hinted_age;  /* of the last connection used; applies to those not used yet */

    struct conn_list conns; /* all that count against the limits */
    unsigned size;
    struct conn_list in_state[CONN_STATES]; /* each in order of entry */
    unsigned count[CONN_STATES];

    struct lease_list queue;                           /* oldest first */
    unsigned waiting, fresh_waiting;                   /* all of it, and the fresh among them */
    unsigned arrivals;                                 /* since the route was last served */
    uint64_t queued_at_route_max, queued_at_total_max; /* requests that each limit made wait */

    struct pool_gauges gauges, peaks; /* as it was last served, and their highest values */

    struct claim claim;
    struct dial_health dials;
    struct warming warming;
    struct idle_estimate estimate;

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

    struct conn_list evictable; /* spare dials and probes, then the idle from the longest idle */
    struct conn_list yielding, closing;
    struct lease_list answered;
    TAILQ_HEAD(, pool_route) changed;
    struct fairness fairness;
    struct timers conn_timers, route_timers;
};

enum pool_verb {
    POOL_GRANT,    /* `lease` now holds `conn` */
    POOL_REJECT,   /* `lease` is over; see its `rejection` */
    POOL_DIAL,     /* open one on `route`, for `lease` alone if set; call pool_conn_add() first */
    POOL_VALIDATE, /* check `conn`, then call pool_conn_validated() or retire it */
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
    duration_t learned_idle_timeout; /* NEVER while unknown */
};

/* `wake` asks the caller to run pool_next() soon, but not from inside that call. */
void pool_init(struct pool *, unsigned max_total, unsigned seed, void (*wake)(struct pool *));
void pool_destroy(struct pool *);
void pool_set_max_total(struct pool *, unsigned max_total);
bool pool_next(struct pool *, mono_t now, struct pool_action *);
mono_t pool_deadline(const struct pool *);
/* Closes a spare dial or a probe, or else the longest-idle connection. False if there is none. */
bool pool_evict_idle(struct pool *);

void pool_route_init(struct pool_route *, const struct pool_limits *);
/* For a route with no connections and no leases, once pool_next() has nothing more to do. */
void pool_route_destroy(struct pool *, struct pool_route *);
/* Applies new limits to the connections and waiters that it has. */
void pool_route_set_limits(struct pool *, struct pool_route *, const struct pool_limits *);
/* Whether min_idle applies. */
void pool_route_keep_warm(struct pool *, struct pool_route *, bool keep_warm);
void pool_route_set_dial_capacity(struct pool *, struct pool_route *, unsigned capacity);
/* The route leads elsewhere now, so what it has learned of idle connections no longer holds. */
void pool_route_forget_upstream(struct pool_route *);
void pool_route_set_round_trip(struct pool_route *, duration_t round_trip);

void pool_request(struct pool *, mono_t now, struct lease *, struct pool_route *,
                  struct lease_options);
/* Also cancels a wait. Retire the connection first unless it is fit for another request. */
void pool_release(struct pool *, mono_t now, struct lease *);

void pool_conn_add(struct pool *, struct pool_conn *, const struct pool_action *dial);
void pool_conn_ready(struct pool *, mono_t now, struct pool_conn *, unsigned capacity);
/* The dial failed: closes it, and rejects the waiters for whom that is the answer. */
void pool_conn_failed(struct pool *, mono_t now, struct pool_conn *);
void pool_conn_set_capacity(struct pool *, struct pool_conn *, unsigned capacity);
/* The upstream said that it closes connections idle for `timeout`. */
void pool_conn_hint(struct pool_conn *, duration_t timeout);
/* The upstream ended it after it had idled for `age`. Learns from that, unless CLOSE_ERROR. */
void pool_conn_dropped(struct pool *, mono_t now, struct pool_conn *, duration_t age,
                       enum close_reason);
/* Closes it now, or with its last lease. The first reason given stands. */
void pool_conn_retire(struct pool *, struct pool_conn *, enum close_reason);

/* The caller has begun to validate it, idle or leased. It takes no new lease until that ends. */
void pool_conn_validating(struct pool *, struct pool_conn *);
void pool_conn_validated(struct pool *, mono_t now, struct pool_conn *, bool by_round_trip);
/* A validation left it unfit for use. Its waiter gets a new one, not another validation. */
void pool_conn_replace(struct pool *, struct pool_conn *, enum close_reason);
/* The same after no answer. Those idle for longer close too; if it is shared, all that are idle. */
void pool_conn_unresponsive(struct pool *, struct pool_conn *);

bool pool_is_full(const struct pool *);
/* Whether a fresh request could dial without waiting for a lease to end. */
bool pool_has_slot_for(const struct pool *, const struct pool_route *);
/* The highest gauges since the last such call. */
struct pool_gauges pool_route_take_peaks(struct pool_route *);
struct pool_gauges pool_take_peaks(struct pool *);
struct pool_snapshot pool_route_snapshot(const struct pool_route *, mono_t now);
/* The setting that keeps the route from dialling now, for a rejection's message. */
const char *pool_route_limit_reached(const struct pool *, const struct pool_route *);
const char *pool_conn_state_name(enum conn_state);

static inline bool pool_conn_is_dialing(const struct pool_conn *conn)
{
    return conn->state <= CONN_SPARE;
}
