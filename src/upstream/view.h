/* A route's connections and requests, as an operator sees them. */
#pragma once

#include "upstream/route.h"

/* One upstream connection, as an operator sees it. */
struct connection_view {
    enum conn_state state;
    const union address *address; /* NULL while dialing */
    bool http2;
    bool pinned;   /* to one client */
    bool retiring; /* closes with its last lease */
    duration_t age;
    duration_t idle; /* 0 unless idle */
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

/* One backend, as an operator sees it. */
struct backend_view {
    char address[ENDPOINT_TEXT_SIZE]; /* IP:PORT; or HOST:PORT, for one that a parent leads to */
    char name[ENDPOINT_TEXT_SIZE];    /* its entry in `connect_to`; empty if there is none */
    const char *last_failure;         /* or NULL. It may quote the upstream */
    unsigned leased, available;
    bool ejected;
    unsigned failures;  /* in a row */
    duration_t penalty; /* how long it is left out */
};

typedef void backend_visitor(const struct backend_view *, void *context);
void route_each_backend(const struct route *, backend_visitor *, void *context);
