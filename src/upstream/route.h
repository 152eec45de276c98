/* One upstream under one rule: its pool, what is known of it, and its counters. */
#pragma once

#include <uthash.h>

#include "base/histogram.h"
#include "config/config.h"
#include "http/failure.h"
#include "net/resolver.h"
#include "net/tls_client.h"
#include "pool/pool.h"

#define STATUS_CLASSES 4

/* Only uint64_t, so that two sets can be added or subtracted word by word. */
struct counters {
    uint64_t requests;
    uint64_t opened;
    uint64_t reused;
    uint64_t retries;
    uint64_t tunnels;
    uint64_t opaque_tunnels; /* the tunnels that were CONNECTs, not upgrades */
    uint64_t tls_resumed;
    uint64_t stale; /* reused connections that died under a request, before any answer */
    uint64_t failed_dials;
    uint64_t leases;                    /* that have ended */
    uint64_t lease_time;                /* microseconds that those were held */
    uint64_t abandoned;                 /* writes that were dropped, as their app had given up */
    uint64_t rejected_certificates; /* by apps, under `intercept` */
    uint64_t irregular; /* responses that had to be mended, and so ended their connections */
    uint64_t responses[STATUS_CLASSES]; /* the upstream's final statuses, from 2xx to 5xx */
    uint64_t closed[CLOSE_REASONS];
    uint64_t errors[ERROR_TYPES];
    struct histogram lease_wait; /* from asking for a connection to holding one */
    struct histogram connect;    /* DNS, TCP and TLS */
    struct histogram response;   /* from holding a connection to the final response head */
};

struct open_times {
    duration_t resolving, connecting, tls;
};

struct route {
    uint64_t id; /* never given to another route */
    char *name;  /* https://api.example.com:443 */
    struct destination destination;
    const struct rule *rule; /* in `config`; a reload changes both, so keep neither */
    struct counters counters;
    unsigned tunnels_open;
    unsigned last_5xx; /* the latest such status from the upstream */
    struct failure last_failure;
    struct pool_route pool;

    struct upstreams *upstreams;
    struct config *config;
    struct host_watch dns; /* of the host that is dialled; keeps its answer in the cache */
    struct tls_sessions sessions;
    struct failure dial_failure;
    struct open_times dial_failure_times;
    TAILQ_HEAD(, call) calls;
    bool asked_https; /* with `asked_port`: what the app asked for, to match again on reload */
    uint16_t asked_port;
    bool permanent;   /* a rule names it, and keeps it warm from the start */
    bool abandoned;   /* by a reload: no request has been led here since */
    unsigned holders; /* calls, tunnels and connections */
    mono_t last_used;
    duration_t tcp_round_trip;
    duration_t fastest_response; /* stands in for the round trip where a relay hides it */
    TAILQ_ENTRY(route) unused_link;
    char *key;
    UT_hash_handle hh;
};

static inline const struct route_settings *route_settings(const struct route *route)
{
    return &route->rule->settings;
}

/* The route for what an app asked for, made on first use. It is held until route_release(). */
struct route *route_acquire(struct upstreams *, const struct rule *, bool https,
                            const struct endpoint *asked);
void route_hold(struct route *);
void route_release(struct route *);

/* The host and port as the app gave them, which is what rules match. */
struct endpoint route_asked(const struct route *);

/* Where its connections lead, after `connect_to`; and whom they dial, which may be a parent. */
struct endpoint route_target(const struct route *);
struct endpoint route_first_hop(const struct route *);

struct pool_snapshot route_snapshot(const struct route *);

/* A final response came after `elapsed`. */
void route_note_response(struct route *, unsigned status, duration_t elapsed);
/* Counts and logs a failure that an app is told of. */
void route_note_failure(struct route *, const struct failure *);

/* One upstream connection, as an operator sees it. */
struct connection_view {
    enum conn_state state;
    const union address *address; /* NULL while dialing */
    bool http2;
    bool pinned;   /* to one client, by NTLM or Negotiate */
    bool retiring; /* closes with its last lease */
    duration_t age;
    duration_t idle; /* 0 unless idle or watched */
    unsigned requests;
    unsigned streams;            /* HTTP/2 streams open now */
    const union address *client; /* that has held it longest, or NULL */
    duration_t held;             /* by that client */
};

typedef void connection_visitor(const struct connection_view *, void *context);
void route_each_connection(const struct route *, connection_visitor *, void *context);

/* One unfinished request, as an operator sees it. */
struct call_view {
    enum call_phase {
        PHASE_WAITING,  /* for a connection */
        PHASE_SENDING,  /* the app has more of the request to give */
        PHASE_AWAITING, /* the upstream owes the final head */
        PHASE_RELAYING,
    } phase;
    duration_t elapsed; /* since it asked for a connection, or since it got one */
    const union address *client;
};

typedef void call_visitor(const struct call_view *, void *context);
void route_each_call(const struct route *, call_visitor *, void *context);

/* HTTP/2 streams open now. */
unsigned route_streams(const struct route *);

/* Closes idle connections now, and leased ones on release. Returns how many it affects. */
unsigned route_drain(struct route *);

void counters_add(struct counters *sum, const struct counters *);
