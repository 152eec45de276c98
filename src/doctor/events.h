/* The latest findings, each with its beginning, its end and its evidence. */
#pragma once

#include "base/wall_clock.h"
#include "doctor/findings/kinds.h"

#define EVENTS_KEPT 1000

struct event_record {
    uint64_t id; /* they are numbered from 0, as they begin */
    const struct finding_kind *kind;
    char *route, *rule, *evidence;
    enum finding_state state; /* absent once it has recovered */
    wall_t began, last_seen, ended;
    mono_t closed_at; /* when its end was noticed, which is after `ended` */
};

/* Zeroed is empty. */
struct events {
    struct event_record *ring[EVENTS_KEPT];
    uint64_t count, ended; /* so far */
};

/* The oldest event makes room. The caller fills in the rule, the evidence and `last_seen`. */
struct event_record *events_begin(struct events *, const struct finding_kind *, const char *route,
                                  wall_t began);
/* NULL if it has been dropped. */
struct event_record *events_find(const struct events *, uint64_t id);
void events_clear(struct events *);

static inline uint64_t events_oldest(const struct events *events)
{
    return minus(events->count, EVENTS_KEPT);
}

void put_event(struct buf *, const struct event_record *);
/* The members that an event and a finding share. */
void put_kind_and_state(struct buf *, const struct finding_kind *, enum finding_state);
