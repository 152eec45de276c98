/*
 * The section "events", with a record for each. One that still lasts is saved as unconfirmed, and
 * ends where it was last seen: the next process can't know what became of it.
 */
#include <stdlib.h>

#include "doctor/monitor.h"

#define MAX_TEXT_SIZE (4 * KIB)

static struct monitor *monitor_of(struct state_section *section)
{
    return CONTAINER_OF(section, struct monitor, saved.events);
}

static bool save(struct state_section *section, struct state_writer *writer)
{
    const struct events *events = &monitor_of(section)->events;
    writer->cursor = MAX(writer->cursor, events_oldest(events));
    for (; writer->cursor < events->count && !state_writer_is_full(writer); writer->cursor++) {
        const struct event_record *event = events_find(events, writer->cursor);
        struct buf *out = state_record(writer);
        put_string(out, "code", event->kind->code);
        put_string(out, "route", event->route);
        put_string(out, "rule", event->rule);
        put_string(out, "evidence", event->evidence);
        put_number(out, "began", (uint64_t)(event->began / MILLISECOND));
        put_number(out, "last_seen", (uint64_t)(event->last_seen / MILLISECOND));
        put_bool(out, "recovered", event->state == FINDING_ABSENT);
    }
    return writer->cursor == events->count;
}

static const struct finding_kind *kind_named(const char *code)
{
    for (enum finding_code each = 0; each < FINDING_CODES; each++) {
        if (strcmp(finding_kinds[each]->code, code) == 0)
            return finding_kinds[each];
    }
    return NULL;
}

/* A time in the future becomes now. */
static bool get_time(const json_t *record, const char *key, wall_t *time)
{
    uint64_t milliseconds = 0;
    state_get_number(record, key, INT64_MAX / MILLISECOND, &milliseconds);
    *time = MIN((wall_t)milliseconds * MILLISECOND, wall_now());
    return milliseconds > 0;
}

static bool load(struct state_section *section, const json_t *record)
{
    struct monitor *monitor = monitor_of(section);
    const char *code = state_get_text(record, "code", MAX_TEXT_SIZE);
    const char *route = state_get_text(record, "route", MAX_TEXT_SIZE);
    const char *rule = state_get_text(record, "rule", MAX_TEXT_SIZE);
    const char *evidence = state_get_text(record, "evidence", MAX_TEXT_SIZE);
    wall_t began, last_seen;
    if (!code || !route || !get_time(record, "began", &began) ||
        !get_time(record, "last_seen", &last_seen))
        return false;
    if (!kind_named(code))
        return true;
    struct event_record *event = events_begin(&monitor->events, kind_named(code), route, began);
    event->rule = xstrdup(rule ? rule : "");
    event->evidence = xstrdup(evidence ? evidence : "");
    event->state =
        json_is_true(json_object_get(record, "recovered")) ? FINDING_ABSENT : FINDING_UNCONFIRMED;
    event->ended = event->last_seen = MAX(last_seen, began);
    event->closed_at = monitor->started;
    return true;
}

void saved_events_init(struct monitor *monitor, struct state *state)
{
    monitor->saved.events = (struct state_section){"events", save, .load = load};
    state_add_section(state, &monitor->saved.events);
}
