/*
 * Looks at every route once a second, and keeps the history, the findings and the events. It reads
 * the routes' counters, so requests pay nothing for it.
 */
#pragma once

#include "doctor/findings/findings.h"
#include "doctor/labels.h"
#include "doctor/recorder.h"
#include "doctor/saved.h"
#include "proxy/apps.h"

/* Only a route that is in use, or was lately, has this. */
struct activity {
    struct symptoms symptoms;
    struct recorder recorder;
    struct findings findings;
    mono_t last_active;
};

struct watch {
    uint64_t route_id;
    struct route *route;  /* valid from a look until the loop next runs */
    struct tally counted; /* at the last look */
    struct habits habits;
    struct activity *activity; /* may be NULL */
    bool named;                /* by a rule */
    bool labelled;             /* in /metrics; only then does it have a series */
    uint64_t traffic;          /* its recent calls, of which older ones count for less */
    struct series series;
    UT_hash_handle hh;
};

struct monitor {
    struct upstreams *upstreams;
    struct apps *apps;
    struct saved saved;
    struct watch *watches; /* a uthash table, oldest first */
    struct labels labels;
    unsigned label_moves; /* how many more may happen now */
    struct events events;
    struct largest_routes largest;

    struct {
        struct tally counted;
        struct recorder recorder;
        struct series series;
    } total;

    mono_t started, last_look;
    mono_t origin; /* of step 0, which may be in an earlier process */
    wall_t started_at;
    uint64_t step;            /* the number of the open one */
    uint64_t newest_route_id; /* at the last look */
    bool reloaded;            /* since then */
    struct task task;
};

#define FOR_EACH_WATCH(each, monitor) \
    for (struct watch * (each) = (monitor)->watches; (each); (each) = (each)->hh.next)

struct monitor *monitor_new(struct upstreams *, struct apps *);
void monitor_free(struct monitor *);

/* Brings everything up to this moment. Call it before reading anything. */
void monitor_look(struct monitor *);
/* Does no more than make each watch's `route` valid again. */
void monitor_match_routes(struct monitor *);
void monitor_note_reload(struct monitor *);

/* NULL if the route has been forgotten. */
struct watch *monitor_find(const struct monitor *, uint64_t route_id);

/* As series_read(), but with the open step, which `recorder` has. That may be NULL. */
void monitor_read_steps(const struct monitor *, const struct series *, const struct recorder *,
                        uint64_t first, size_t count, struct step *steps);

static inline mono_t monitor_step_start(const struct monitor *monitor, uint64_t step)
{
    return monitor->origin + (duration_t)step * STEP_TIME;
}
