/* The side that faces apps: accepts clients, and serves their requests through the upstreams. */
#pragma once

#include "peer/names.h"
#include "upstream/upstreams.h"

struct proxy;
struct proxy_listener;

struct proxy_counters {
    unsigned clients;             /* open now, tunnels included */
    uint64_t accepted;            /* client connections so far */
    uint64_t errors[ERROR_TYPES]; /* refusals that belong to no route: malformed, not allowed... */
};

/* Settings come from upstreams->config, so upstreams_configure() changes them here too. */
struct proxy *proxy_new(struct upstreams *);
/* Closes every client and listener at once. */
void proxy_free(struct proxy *);

/* After a reload, and its changes to listeners: applies it to clients that are connected. */
void proxy_reconfigure(struct proxy *);

/*
 * Lowers limits.max_clients to `most`; UNLIMITED lifts that. New clients also wait while the
 * present ones need all the `descriptors`, for themselves and for their calls and tunnels.
 */
void proxy_cap_clients(struct proxy *, unsigned most, unsigned descriptors);
unsigned proxy_max_clients(const struct proxy *);

/*
 * Accepts on a non-blocking listening socket, which it owns from now on, and tunes it for the job.
 * `rule` is the rule whose own port this is, or NULL for a general listener; it is not kept.
 */
struct proxy_listener *proxy_listen(struct proxy *, int fd, const struct rule *rule);
/* The same for the connections that `keepwarm capture` sends. */
struct proxy_listener *proxy_listen_for_capture(struct proxy *, int fd);
/* After a reload that keeps the socket. */
void proxy_listener_set_rule(struct proxy_listener *, const struct rule *rule);
/*
 * Stops accepting, and closes the socket; its clients finish the request that they have begun.
 * With `serve_backlog` it first accepts those already queued, whom the close would reset. Pass
 * false for a socket that the service manager keeps open for the next process.
 * Otherwise a capture listener closes a moment later, once capture has ended.
 */
void proxy_listener_close(struct proxy_listener *, bool serve_backlog);

enum drain {
    DRAIN_FOR_STOP,    /* a client that sends nothing for a moment is closed */
    DRAIN_FOR_UPGRADE, /* clients keep their usual time, and logins keep their connections */
};

/* After closing every listener: wakes `done` once proxy_is_drained(). A stop may follow an upgrade.
 */
void proxy_drain(struct proxy *, enum drain, struct task *done);
bool proxy_is_drained(const struct proxy *);

/* Forgets why calls to a host are tunnelled; port 0 is every port. Returns how many reasons. */
unsigned proxy_retry_interception(struct proxy *, const struct endpoint *);

const struct proxy_counters *proxy_counters(const struct proxy *);
struct apps *proxy_apps(struct proxy *);

/* Who holds a call. `client` is the very pointer that a connection_view or call_view has. */
void proxy_describe_client(const union address *client, struct peer_description *);
