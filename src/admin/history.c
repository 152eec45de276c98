#include "admin/history.h"

#include <stdlib.h>

#include "base/json_writer.h"
#include "doctor/overview.h"

/* A part takes about a millisecond to write. */
#define PART_SIZE (64 * KIB)

/* Routes and events may go between two parts, so the report keeps their ids. */
struct report {
    struct parts parts;
    struct monitor *monitor;
    char *only;
    uint64_t first_step;
    size_t step_count;
    uint64_t *route_ids;
    size_t route_count;
    size_t series_count; /* the routes, and then the dormant series */
    uint64_t first_event;
    size_t event_count;
    mono_t events_since;

    size_t list;    /* that is being written */
    size_t item;    /* the next one in it */
    char last_byte; /* of the last part; 0 before the first */
    struct step steps[STEPS_KEPT + 1];
};

static void put_value(struct buf *out, const char *key, const struct step *step, size_t name)
{
    uint64_t value = step->values[name];
    if (name >= SERIES_WAIT && name < SERIES_LEASED)
        put_seconds(out, key, value ? (duration_t)value - 1 : NEVER);
    else
        put_number(out, key, value);
}

/* `recorder` may be NULL. */
static void put_series(struct buf *out, struct report *report, const struct series *series,
                       const struct recorder *recorder)
{
    monitor_read_steps(report->monitor, series, recorder, report->first_step, report->step_count,
                       report->steps);
    for (size_t name = 0; name < SERIES_COUNT; name++) {
        put_open(out, series_names[name], '[');
        for (size_t i = 0; i < report->step_count; i++)
            put_value(out, NULL, &report->steps[i], name);
        put_close(out, ']');
    }
}

static void put_recent(struct buf *out, const struct monitor *monitor,
                       const struct recorder *recorder)
{
    duration_t elapsed = monitor->last_look - monitor_step_start(monitor, monitor->step);
    struct step recent = recorder_recent(recorder, elapsed);
    for (size_t name = 0; name < SERIES_LEASED; name++)
        put_value(out, series_names[name], &recent, name);
    put_number(out, "unanswered", recorder->waiting.count + recorder->answering.count);
    put_seconds(out, "oldest_unanswered_seconds",
                MAX(recorder->waiting.longest, recorder->answering.longest));
}

static void put_head(struct buf *out, struct report *report)
{
    const struct monitor *monitor = report->monitor;
    wall_t now = wall_now();
    duration_t age = monitor->last_look - monitor_step_start(monitor, report->first_step);
    put_open(out, NULL, '{');
    put_seconds(out, "interval_seconds", STEP_TIME);
    put_time(out, "started", monitor->started_at);
    put_open(out, "earlier_runs", '[');
    for (size_t i = 0; i < monitor->saved.run_count; i++) {
        put_open(out, NULL, '{');
        put_time(out, "started", now - (monitor->last_look - monitor->saved.runs[i].started));
        put_time(out, "ended", now - (monitor->last_look - monitor->saved.runs[i].ended));
        put_close(out, '}');
    }
    put_close(out, ']');
    put_time(out, "from", now - age);
    put_time(out, "to", now);
    put_number(out, "first_step", report->first_step);
    put_open(out, "total", '{');
    put_series(out, report, &monitor->total.series, &monitor->total.recorder);
    put_close(out, '}');
    put_open(out, "recent_total", '{');
    put_recent(out, monitor, &monitor->total.recorder);
    put_close(out, '}');
}

/* The items of the lists. Each writes nothing if it has nothing to say. */

static const struct watch *watch_at(const struct report *report, size_t index)
{
    return monitor_find(report->monitor, report->route_ids[index]);
}

static void open_route(struct buf *out, const char *route, const char *rule)
{
    put_open(out, NULL, '{');
    put_string(out, "route", route);
    put_string(out, "rule", rule);
}

static void put_dormant_series(struct buf *out, struct report *report, size_t index)
{
    const struct saved *saved = &report->monitor->saved;
    const struct dormant_series *dormant =
        index < saved->dormant_count ? &saved->dormant[index] : NULL;
    if (!dormant || dormant->series.size == 0 ||
        (report->only && strcmp(dormant->route, report->only) != 0))
        return;
    open_route(out, dormant->route, dormant->rule);
    put_series(out, report, &dormant->series, NULL);
    put_close(out, '}');
}

static void put_route_series(struct buf *out, struct report *report, size_t index)
{
    if (index >= report->route_count) {
        put_dormant_series(out, report, index - report->route_count);
        return;
    }
    const struct watch *watch = watch_at(report, index);
    if (!watch || !watch->labelled)
        return;
    open_route(out, watch->route->name, watch->route->rule->name);
    put_series(out, report, &watch->series, watch->activity ? &watch->activity->recorder : NULL);
    put_close(out, '}');
}

static void put_route_recent(struct buf *out, struct report *report, size_t index)
{
    const struct watch *watch = watch_at(report, index);
    if (!watch || !watch->activity)
        return;
    open_route(out, watch->route->name, watch->route->rule->name);
    put_recent(out, report->monitor, &watch->activity->recorder);
    put_open(out, "findings", '[');
    for (enum finding_code code = 0; code < FINDING_CODES; code++) {
        const struct finding *finding = findings_get(&watch->activity->findings, code);
        if (finding) {
            put_open(out, NULL, '{');
            put_kind_and_state(out, finding_kinds[code], finding->life.state);
            put_close(out, '}');
        }
    }
    put_close(out, ']');
    put_close(out, '}');
}

static void put_event_at(struct buf *out, struct report *report, size_t index)
{
    const struct monitor *monitor = report->monitor;
    const struct event_record *event = events_find(&monitor->events, report->first_event + index);
    if (event && (!report->only || strcmp(event->route, report->only) == 0) &&
        (!event->ended || event->closed_at >= report->events_since))
        put_event(out, event);
}

static const struct {
    const char *key;
    void (*put_item)(struct buf *, struct report *, size_t index);
    size_t count_offset;
} lists[] = {
    {"routes", put_route_series, offsetof(struct report, series_count)},
    {"recent", put_route_recent, offsetof(struct report, route_count)},
    {"events", put_event_at, offsetof(struct report, event_count)},
};

static size_t list_length(const struct report *report)
{
    return *(const size_t *)((const char *)report + lists[report->list].count_offset);
}

/* The writer decides on a comma by the byte before, so each part starts from the last one's. */
static bool next_part(struct parts *parts, struct buf *out)
{
    struct report *report = CONTAINER_OF(parts, struct report, parts);
    monitor_match_routes(report->monitor);
    size_t carried = report->last_byte ? 1 : 0;
    buf_append(out, (struct slice){&report->last_byte, carried});
    if (!carried)
        put_head(out, report);

    while (report->list < COUNT_OF(lists) && buf_len(out) < PART_SIZE) {
        if (report->item == 0)
            put_open(out, lists[report->list].key, '[');
        if (report->item < list_length(report))
            lists[report->list].put_item(out, report, report->item);
        if (++report->item >= list_length(report)) {
            put_close(out, ']');
            report->list++;
            report->item = 0;
        }
    }
    bool more = report->list < COUNT_OF(lists);
    if (!more)
        buf_append(out, SLICE("}\n"));
    report->last_byte = buf_slice(out).ptr[buf_len(out) - 1];
    buf_consume(out, carried);
    return more;
}

static void free_report(struct parts *parts)
{
    struct report *report = CONTAINER_OF(parts, struct report, parts);
    free(report->route_ids);
    free(report->only);
    free(report);
}

struct parts *history_parts(struct monitor *monitor, const char *only, uint64_t since)
{
    struct report *report = xcalloc(1, sizeof(*report));
    since = MIN(since, monitor->step);
    report->parts = (struct parts){next_part, free_report};
    report->monitor = monitor;
    report->only = only ? xstrdup(only) : NULL;
    report->first_step = MAX(since, minus(monitor->step, STEPS_KEPT));
    report->step_count = monitor->step - report->first_step + 1;
    report->events_since = monitor_step_start(monitor, since);
    report->first_event = events_oldest(&monitor->events);
    report->event_count = monitor->events.count - report->first_event;
    report->route_ids = xcalloc(HASH_COUNT(monitor->watches) + 1, sizeof(*report->route_ids));
    FOR_EACH_WATCH (watch, monitor) {
        if (route_selected(watch->route, only))
            report->route_ids[report->route_count++] = watch->route_id;
    }
    report->series_count = report->route_count + monitor->saved.dormant_count;
    return &report->parts;
}
