/* The monitor's sections of the state file, and what only an earlier process can have left. */
#pragma once

#include "doctor/series.h"
#include "state/section.h"

#define MAX_EARLIER_RUNS 32

struct run {
    mono_t started, ended;
};

/* The history of a route that this process has not had yet. Its series is empty once it has. */
struct dormant_series {
    char *route, *rule;
    struct series series;
};

struct saved {
    struct state_section history, events, apps;
    struct run runs[MAX_EARLIER_RUNS]; /* of the last hour, oldest first */
    size_t run_count;
    struct dormant_series *dormant;
    size_t dormant_count;
};

struct monitor;
struct watch;

void saved_history_init(struct monitor *, struct state *);
void saved_events_init(struct monitor *, struct state *);
void saved_apps_init(struct monitor *, struct state *);

/* Gives a new watch the history that its route had before. */
void saved_history_resume(struct saved *, struct watch *);
void saved_history_clear(struct saved *);
