/*
 * The section "history". Its first record has the `origin` of the steps and the `runs` of the
 * daemon. Each other one is a series: of a `route` and `rule`, or else of the totals. It names its
 * `columns`, and each of its `steps` is the count of steps since `from`, and then those values.
 * A step in which nothing happened is left out. A mean time is in microseconds, plus 1.
 */
#include <stdlib.h>

#include "doctor/monitor.h"

/* Of all routes' packed series. Beyond it, each route saves only the latest part of its hour. */
#define ROUTES_BUDGET (256 * KIB)
#define MAX_NAME_SIZE KIB
#define MAX_VALUE ((uint64_t)1 << 48)

static struct monitor *monitor_of(struct state_section *section)
{
    return CONTAINER_OF(section, struct monitor, saved.history);
}

/* Saving */

static void save_run(struct state_writer *writer, struct run run)
{
    put_open(&writer->text, NULL, '{');
    state_put_moment(writer, "started", run.started);
    state_put_moment(writer, "ended", run.ended);
    put_close(&writer->text, '}');
}

static void save_runs(const struct monitor *monitor, struct state_writer *writer)
{
    const struct saved *saved = &monitor->saved;
    struct buf *out = state_record(writer);
    state_put_moment(writer, "origin", monitor->origin);
    put_open(out, "runs", '[');
    for (size_t i = minus(saved->run_count + 1, MAX_EARLIER_RUNS); i < saved->run_count; i++)
        save_run(writer, saved->runs[i]);
    save_run(writer, (struct run){monitor->started, monitor->last_look});
    put_close(out, ']');
}

/* Ends the record. `recorder` may be NULL. */
static void save_steps(const struct monitor *monitor, struct state_writer *writer, uint64_t kept,
                       const struct series *series, const struct recorder *recorder)
{
    struct buf *out = &writer->text;
    struct step steps[STEPS_KEPT + 1], last = {0};
    uint64_t first = minus(monitor->step, kept);
    size_t count = monitor->step - first + 1;
    monitor_read_steps(monitor, series, recorder, first, count, steps);
    state_put_moment(writer, "from", monitor_step_start(monitor, first));
    put_open(out, "columns", '[');
    for (size_t name = 0; name < SERIES_COUNT; name++)
        put_string(out, NULL, series_names[name]);
    put_close(out, ']');
    put_open(out, "steps", '[');
    for (size_t i = 0; i < count; last = steps[i++]) {
        if (step_is_quiet_after(&steps[i], &last))
            continue;
        put_open(out, NULL, '[');
        put_number(out, NULL, i);
        for (size_t name = 0; name < SERIES_COUNT; name++)
            put_number(out, NULL, MIN(steps[i].values[name], MAX_VALUE));
        put_close(out, ']');
    }
    put_close(out, ']');
}

static void begin_route(struct state_writer *writer, const char *route, const char *rule)
{
    struct buf *out = state_record(writer);
    put_string(out, "route", route);
    put_string(out, "rule", rule);
}

static uint64_t steps_within_budget(const struct monitor *monitor)
{
    uint64_t size = 0;
    FOR_EACH_WATCH (watch, monitor)
        size += watch->series.size;
    for (size_t i = 0; i < monitor->saved.dormant_count; i++)
        size += monitor->saved.dormant[i].series.size;
    return size <= ROUTES_BUDGET ? STEPS_KEPT
                                 : MIN(monitor->step, STEPS_KEPT) * ROUTES_BUDGET / size;
}

/* The cursor counts the head, then the dormant series, and then goes by the routes' ids. */
static bool save(struct state_section *section, struct state_writer *writer)
{
    struct monitor *monitor = monitor_of(section);
    const struct saved *saved = &monitor->saved;
    if (writer->cursor == 0) {
        monitor_look(monitor);
        save_runs(monitor, writer);
        state_record(writer);
        save_steps(monitor, writer, STEPS_KEPT, &monitor->total.series, &monitor->total.recorder);
        writer->cursor++;
    }
    monitor_match_routes(monitor);
    uint64_t kept = steps_within_budget(monitor);
    for (; writer->cursor <= saved->dormant_count; writer->cursor++) {
        const struct dormant_series *dormant = &saved->dormant[writer->cursor - 1];
        if (state_writer_is_full(writer))
            return false;
        if (dormant->series.size > 0) {
            begin_route(writer, dormant->route, dormant->rule);
            save_steps(monitor, writer, kept, &dormant->series, NULL);
        }
    }
    FOR_EACH_WATCH (watch, monitor) {
        uint64_t place = MAX_LABELLED_ROUTES + 1 + watch->route_id;
        if (!watch->labelled || place <= writer->cursor ||
            (!watch->series.size && !watch->activity))
            continue;
        if (state_writer_is_full(writer))
            return false;
        begin_route(writer, watch->route->name, watch->route->rule->name);
        save_steps(monitor, writer, kept, &watch->series,
                   watch->activity ? &watch->activity->recorder : NULL);
        writer->cursor = place;
    }
    return true;
}

/* Loading */

/* This process goes on with the earlier one's steps, unless all of them are too old. */
static bool load_runs(struct monitor *monitor, const json_t *record)
{
    struct saved *saved = &monitor->saved;
    const json_t *runs = json_object_get(record, "runs");
    mono_t origin;
    if (!state_get_moment(record, "origin", &origin) || json_array_size(runs) > MAX_EARLIER_RUNS)
        return false;
    if (saved->run_count > 0)
        return true;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        struct run *run = &saved->runs[count];
        if (!state_get_moment(json_array_get(runs, i), "started", &run->started) ||
            !state_get_moment(json_array_get(runs, i), "ended", &run->ended))
            return false;
        /* In an upgrade, the old process goes on for a moment after the new one starts. */
        run->ended = MIN(run->ended, monitor->started);
        run->started = MIN(run->started, run->ended);
        count += run->ended > monitor->started - HOUR;
    }
    saved->run_count = count;
    if (count > 0) {
        monitor->origin = MIN(origin, monitor->started);
        monitor->step = (uint64_t)((clock_now() - monitor->origin) / STEP_TIME);
    }
    return true;
}

/* A column that this version does not know is left out. */
static bool read_step(const json_t *columns, const json_t *row, struct step *step)
{
    *step = (struct step){0};
    for (size_t i = 0; i < json_array_size(row); i++) {
        const json_t *value = json_array_get(row, i);
        if (!json_is_integer(value) || (uint64_t)json_integer_value(value) > MAX_VALUE)
            return false;
        const char *column = i > 0 ? json_string_value(json_array_get(columns, i - 1)) : NULL;
        for (size_t name = 0; column && name < SERIES_COUNT; name++) {
            if (strcmp(column, series_names[name]) == 0)
                step->values[name] = (uint64_t)json_integer_value(value);
        }
    }
    return json_array_size(row) == json_array_size(columns) + 1;
}

static bool load_steps(const struct monitor *monitor, const json_t *record, struct series *series)
{
    const json_t *rows = json_object_get(record, "steps");
    mono_t from;
    if (!state_get_moment(record, "from", &from) || json_array_size(rows) > STEPS_KEPT + 1)
        return false;
    uint64_t first = (uint64_t)(MAX(from - monitor->origin + STEP_TIME / 2, 0) / STEP_TIME);
    uint64_t next = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        struct step step;
        uint64_t number = first + (uint64_t)json_integer_value(json_array_get(row, 0));
        if (!read_step(json_object_get(record, "columns"), row, &step) || number < next)
            return false;
        if (number > monitor->step)
            break;
        series_add(series, number, &step);
        next = number + 1;
    }
    /* The earlier process took its connections with it. */
    mono_t ended = monitor->saved.runs[monitor->saved.run_count - 1].ended;
    next = MAX(next, (uint64_t)(MAX(ended - monitor->origin, 0) / STEP_TIME) + 1);
    if (next <= monitor->step)
        series_add(series, next, &(struct step){0});
    return true;
}

static bool load_route(struct monitor *monitor, const json_t *record)
{
    struct saved *saved = &monitor->saved;
    const char *route = state_get_text(record, "route", MAX_NAME_SIZE);
    const char *rule = state_get_text(record, "rule", MAX_NAME_SIZE);
    if (!route || !rule || saved->dormant_count == MAX_LABELLED_ROUTES)
        return route != NULL;
    for (size_t i = 0; i < saved->dormant_count; i++) {
        if (strcmp(saved->dormant[i].route, route) == 0 &&
            strcmp(saved->dormant[i].rule, rule) == 0)
            return true;
    }
    saved->dormant = xrealloc(saved->dormant, ++saved->dormant_count * sizeof(*saved->dormant));
    struct dormant_series *dormant = &saved->dormant[saved->dormant_count - 1];
    *dormant = (struct dormant_series){xstrdup(route), xstrdup(rule), {0}};
    return load_steps(monitor, record, &dormant->series);
}

static bool load(struct state_section *section, const json_t *record)
{
    struct monitor *monitor = monitor_of(section);
    if (json_object_get(record, "runs"))
        return load_runs(monitor, record);
    if (monitor->saved.run_count == 0)
        return true;
    if (json_object_get(record, "route"))
        return load_route(monitor, record);
    return monitor->total.series.size > 0 || load_steps(monitor, record, &monitor->total.series);
}

static void loaded(struct state_section *section)
{
    struct monitor *monitor = monitor_of(section);
    monitor_match_routes(monitor);
    FOR_EACH_WATCH (watch, monitor)
        saved_history_resume(&monitor->saved, watch);
}

/* Under the same rule; or else under one that is gone, as it may have been renamed. */
void saved_history_resume(struct saved *saved, struct watch *watch)
{
    struct dormant_series *best = NULL;
    for (size_t i = 0; i < saved->dormant_count; i++) {
        struct dormant_series *dormant = &saved->dormant[i];
        if (dormant->series.size > 0 && strcmp(dormant->route, watch->route->name) == 0 &&
            (strcmp(dormant->rule, watch->route->rule->name) == 0 ||
             (!best && !config_rule_named(watch->route->upstreams->config, dormant->rule))))
            best = dormant;
    }
    if (best && watch->series.size == 0) {
        watch->series = best->series;
        best->series = (struct series){0};
    }
}

void saved_history_clear(struct saved *saved)
{
    for (size_t i = 0; i < saved->dormant_count; i++) {
        free(saved->dormant[i].route);
        free(saved->dormant[i].rule);
        series_clear(&saved->dormant[i].series);
    }
    free(saved->dormant);
    saved->dormant = NULL;
    saved->dormant_count = saved->run_count = 0;
}

void saved_history_init(struct monitor *monitor, struct state *state)
{
    monitor->saved.history = (struct state_section){"history", save, load, .loaded = loaded};
    state_add_section(state, &monitor->saved.history);
}
