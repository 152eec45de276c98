#include "doctor/events.h"

#include <stdlib.h>

#include "base/json_writer.h"

static void event_record_free(struct event_record *event)
{
    if (!event)
        return;
    free(event->route);
    free(event->rule);
    free(event->evidence);
    free(event);
}

struct event_record *events_begin(struct events *events, const struct finding_kind *kind,
                                  const char *route, wall_t began)
{
    struct event_record **slot = &events->ring[events->count % EVENTS_KEPT];
    event_record_free(*slot);
    *slot = xmalloc(sizeof(**slot));
    **slot = (struct event_record){
        .id = events->count++,
        .kind = kind,
        .route = xstrdup(route),
        .state = FINDING_ACTIVE,
        .began = began,
    };
    return *slot;
}

struct event_record *events_find(const struct events *events, uint64_t id)
{
    struct event_record *event = events->ring[id % EVENTS_KEPT];
    return event && event->id == id ? event : NULL;
}

void events_clear(struct events *events)
{
    for (size_t i = 0; i < EVENTS_KEPT; i++)
        event_record_free(events->ring[i]);
    *events = (struct events){0};
}

void put_kind_and_state(struct buf *out, const struct finding_kind *kind, enum finding_state state)
{
    static const char *const states[] = {
        [FINDING_ABSENT] = "ended",
        [FINDING_ACTIVE] = "active",
        [FINDING_UNCONFIRMED] = "unconfirmed",
    };
    put_string(out, "code", kind->code);
    put_string(out, "title", kind->title);
    put_string(out, "severity", kind->critical ? "critical" : "warning");
    put_string(out, "state", states[state]);
}

void put_event(struct buf *out, const struct event_record *event)
{
    put_open(out, NULL, '{');
    put_kind_and_state(out, event->kind, event->state);
    put_string(out, "route", event->route);
    put_string(out, "rule", event->rule);
    put_string(out, "evidence", event->evidence);
    put_time(out, "began", event->began);
    put_time(out, "last_seen", event->last_seen);
    put_time(out, "ended", event->ended);
    put_close(out, '}');
}
