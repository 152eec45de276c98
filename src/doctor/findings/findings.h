/* The findings of one route. Each keeps an event up to date. */
#pragma once

#include "doctor/events.h"

struct finding {
    struct life life;
    struct record record;
    bool reloaded;  /* since its latest sign */
    char *evidence; /* NULL while it is only suspected */
    wall_t began, last_seen;
    uint64_t event_id;
};

/* Zeroed is none. A finding is here from its first sign on. */
struct findings {
    struct finding *by_code[FINDING_CODES];
};

void findings_observe(struct findings *, const struct symptoms *, const struct largest_routes *,
                      struct events *, mono_t now);

/* A finding outlasts a reload, with its whole record. */
void findings_note_reload(struct findings *);

/* NULL unless it is active or unconfirmed. */
const struct finding *findings_get(const struct findings *, enum finding_code);
bool findings_are_empty(const struct findings *);

/* For a route that is gone. Its events end. */
void findings_clear(struct findings *, struct events *, mono_t now);
