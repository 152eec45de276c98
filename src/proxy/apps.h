/*
 * Who calls which upstream, and what pooling has saved them. It never asks the kernel who a client
 * is: those that nothing else has asked about share a row.
 */
#pragma once

#include "base/tunnel_reason.h"
#include "peer/names.h"
#include "upstream/route.h"

#define MAX_APP_ROWS 500

struct app_counts {
    uint64_t requests, tunnels;
    uint64_t saved, would_save;    /* microseconds */
    enum tunnel_reason not_pooled; /* of its latest call; TUNNEL_REASONS if that was pooled */
};

struct app_row {
    char *user, *unit, *route; /* the first two are empty if unknown */
    struct app_counts counts;
    mono_t last_call;

    /* The rest is for apps.c alone. A request finds its row by numbers; the names come later. */
    struct app_key {
        uint64_t route_id, uid, cgroup;
    } key;
    bool named;
    struct timer rank; /* at most what the row is worth */
    UT_hash_handle hh;
};

/* Set `names`, and leave the rest zeroed. */
struct apps {
    struct peer_names *names;
    struct app_row *rows; /* a uthash table */
    struct timers ranks;  /* a heap of the rows, which never fires */
    uint64_t restored;
};

#define FOR_EACH_APP(each, apps) \
    for (struct app_row * (each) = (apps)->rows; (each); (each) = (each)->hh.next)

/* For a call that is over. `saved` is the time that it did not have to wait. */
void apps_count_request(struct apps *, const struct peer *, const struct route *, duration_t saved);
void apps_count_tunnel(struct apps *, const struct peer *, const struct route *, enum tunnel_reason,
                       duration_t connect_time);

/* Names new rows, joins those of the same names, and drops the old. Call it before reading. */
void apps_tidy(struct apps *, mono_t now);

/* After new settings: no row goes on saying that a host lacks the rule that it now has. */
void apps_reconsider(struct apps *, const struct config *);

/* False only for a row from a damaged file. */
bool app_row_host(const struct app_row *, struct endpoint *);

/* Adds a row that an earlier process had, unless the table has had its fill of those. */
void apps_restore(struct apps *, const char *user, const char *unit, const char *route,
                  struct app_counts, mono_t last_call);
void apps_clear(struct apps *);

/* The least that pooling would save a tunnel: TCP's round trip, and one more for TLS. */
static inline duration_t tunnel_would_save(duration_t connect_time)
{
    return 2 * connect_time;
}
