/* One upstream under one rule: its pool, what is known of it, and its counters. */
#pragma once

#include <uthash.h>

#include "base/histogram.h"
#include "base/tunnel_reason.h"
#include "net/io.h"
#include "pool/pool.h"
#include "state/section.h"
#include "upstream/backend.h"

#define STATUS_CLASSES 4
#define MAX_UNUSED_ROUTES 2048
/* A route is remembered, and kept warm, for long enough that an hourly job finds it again. */
#define UNUSED_LIFETIME (2 * HOUR)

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
    uint64_t leases;                /* that have ended */
    uint64_t lease_time;            /* microseconds that those were held */
    uint64_t abandoned;             /* writes that were dropped, as their app had given up */
    uint64_t rejected_certificates; /* by apps, under `intercept` */
    uint64_t irregular;      /* responses that had to be mended, and so ended their connections */
    uint64_t kept;           /* responses after which no other client could have the connection */
    uint64_t hosts_replaced; /* requests whose Host named another host than their URL */
    uint64_t tunnel_connect_time; /* microseconds that the opaque tunnels took to connect */
    uint64_t ejections;
    uint64_t rate_limited;              /* responses with status 429 */
    uint64_t saved_time;                /* microseconds of handshakes that apps did not wait for */
    uint64_t responses[STATUS_CLASSES]; /* the upstream's final statuses, from 2xx to 5xx */
    uint64_t tunnelled[TUNNEL_REASONS]; /* the opaque tunnels */
    uint64_t closed[CLOSE_REASONS];
    uint64_t errors[ERROR_TYPES];
    struct histogram lease_wait; /* from asking for a connection to holding one */
    struct histogram connect;    /* DNS, TCP and TLS */
    struct histogram response;   /* from holding a connection to the final response head */
};

struct open_times {
    duration_t resolving, connecting, tls;
};

/* What the last dial that came as far as TLS showed. Zeroed is none. */
struct handshake_report {
    mono_t at;
    union address chosen; /* the address, if a captured app chose it; or else AF_UNSPEC */
    bool failed;
    bool asked_for_certificate; /* of a client, by an upstream whose own was accepted */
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
    struct rule *lost_rule; /* stands in for a rule that a reload removed */
    struct backends *backends;
    bool has_http1_apps, has_http2_apps;
    bool last_call_had_no_replay;
    bool offers_http2;       /* in the last handshake that asked for it */
    mono_t offer_seen_at;    /* or 0 */
    bool requires_http1;     /* the upstream has said so, over HTTP/2 */
    bool sends_stray_bodies; /* after replies that may have none */
    mono_t strays_since;     /* it sent bytes that nobody asked for, so nothing is shared; or 0 */
    struct handshake_report handshake;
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
    duration_t handshake_time; /* of TCP and TLS, as an app would meet it; 0 before the first */
    mono_t handshake_noted;
    duration_t fastest_response; /* stands in for the round trip where a relay hides it */
    TAILQ_ENTRY(route) unused_link;
    char *key;
    UT_hash_handle hh;
};

/* Every route, and what they share. */
struct upstreams {
    struct io *io;
    struct config *config;
    struct pool pool;
    struct route *routes;      /* a uthash table */
    struct counters forgotten; /* of routes that are gone, so that totals never go down */

    struct task task;
    struct resolver *resolver;
    TAILQ_HEAD(, route) unused;
    unsigned unused_count;
    uint64_t last_route_id;
    struct state_section saved;
    bool draining;
};

/* Oldest first. */
#define FOR_EACH_ROUTE(each, upstreams) \
    for (struct route * (each) = (upstreams)->routes; (each); (each) = (each)->hh.next)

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

/* Whether its rule and its upstream allow that for any request. */
bool route_may_use_http2(const struct route *);
/* The kind of connection that an app's requests ask for. */
enum http_kind route_kind_for(const struct route *, bool app_uses_http2);

enum http2_offer {
    OFFER_UNKNOWN, /* a dial for KIND_HTTP2 will tell */
    OFFER_NONE,
    OFFER_HTTP2,
};
enum http2_offer route_http2_offer(const struct route *);

struct pool_snapshot route_snapshot(const struct route *);

/* A final response came after `elapsed`. */
void route_note_response(struct route *, unsigned status, duration_t elapsed);
/* Holds a failure against a backend, and drains that if it is ejected. The failure may be NULL. */
void route_note_backend_failure(struct route *, struct backend *, const struct failure *);
/* It has answered, or was all that could be reached. That ends its ejection. */
void route_note_backend_success(struct route *, struct backend *);
/* Counts and logs a failure that an app is told of. */
void route_note_failure(struct route *, const struct failure *);

/* Puts a route that is not in the table there, under a rule of the current config, or its own. */
void route_insert(struct route *, const struct rule *);
/* Whether the table has a route to the same place as this one, under that rule. */
bool route_exists_under(const struct route *, const struct rule *);
/* For a route that dials somewhere new: forgets its backends, and what they were like. */
void route_reset_backends(struct route *);
/* Gives the pool the limits of its rule. */
void route_apply_limits(struct route *);
void route_keep_warm(struct route *, bool warm);
/* Forgets routes unused for too long, or too many. Returns when to look again. */
mono_t routes_forget_unused(struct upstreams *);
/* For routes with no connections left. */
void routes_free(struct upstreams *);

/* After EMFILE: closes spare descriptors, or else an idle connection. False if there are none. */
bool upstreams_shed_idle(struct upstreams *);

void counters_add(struct counters *sum, const struct counters *);
