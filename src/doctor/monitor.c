#include "doctor/monitor.h"

#include <stdlib.h>

#include "doctor/relabel.h"

#define LOOK_INTERVAL SECOND
/* Long enough for whatever `struct symptoms` and `struct recorder` remember. */
#define ACTIVITY_LIFETIME (MINUTE + 2 * STEP_TIME)

struct watch *monitor_find(const struct monitor *monitor, uint64_t route_id)
{
    struct watch *watch;
    HASH_FIND(hh, monitor->watches, &route_id, sizeof(route_id), watch);
    return watch;
}

/* Which routes there are */

static void watch_free(struct monitor *monitor, struct watch *watch)
{
    if (watch->activity)
        findings_clear(&watch->activity->findings, &monitor->events, monitor->last_look);
    free(watch->activity);
    series_clear(&watch->series);
    free(watch);
}

static void drop_forgotten(struct monitor *monitor)
{
    struct watch *watch = monitor->watches;
    HASH_CLEAR(hh, monitor->watches);
    for (struct watch *next; watch; watch = next) {
        next = watch->hh.next;
        if (watch->route)
            HASH_ADD(hh, monitor->watches, route_id, sizeof(watch->route_id), watch);
        else
            watch_free(monitor, watch);
    }
}

static bool have_routes_changed(const struct monitor *monitor)
{
    return monitor->reloaded || monitor->newest_route_id != monitor->upstreams->last_route_id ||
           HASH_COUNT(monitor->watches) != HASH_COUNT(monitor->upstreams->routes);
}

void monitor_match_routes(struct monitor *monitor)
{
    if (!have_routes_changed(monitor))
        return;
    FOR_EACH_WATCH (watch, monitor) {
        watch->route = NULL;
        watch->labelled = false;
    }
    FOR_EACH_ROUTE (route, monitor->upstreams) {
        struct watch *watch = monitor_find(monitor, route->id);
        bool is_new = !watch;
        if (is_new) {
            watch = xcalloc(1, sizeof(*watch));
            watch->route_id = route->id;
            HASH_ADD(hh, monitor->watches, route_id, sizeof(watch->route_id), watch);
        }
        watch->route = route;
        if (is_new || monitor->reloaded)
            watch->named = route_is_named(route);
        if (is_new)
            saved_history_resume(&monitor->saved, watch);
    }
    if (HASH_COUNT(monitor->watches) > HASH_COUNT(monitor->upstreams->routes))
        drop_forgotten(monitor);

    labels_assign(&monitor->labels, monitor->upstreams);
    for (size_t i = 0; i < monitor->labels.count; i++)
        monitor_find(monitor, monitor->labels.routes[i].id)->labelled = true;
    monitor->newest_route_id = monitor->upstreams->last_route_id;
    monitor->reloaded = false;
}

/* One look */

/* Whatever counts anything on a route holds it. */
static bool is_in_use(const struct route *route, mono_t last_look)
{
    if (route->strays_since)
        return true; /* which it may know from an earlier process, before any call */
    /* `last_used` is the time of its turn of the loop, which a look in that turn comes after. */
    return route->holders > 0 || route->last_used >= last_look - LOOK_INTERVAL;
}

static void examine(struct watch *watch, duration_t elapsed, mono_t now)
{
    struct activity *activity = watch->activity;
    struct symptoms *symptoms = &activity->symptoms;
    struct tally counted = tally_of_route(watch->route);
    struct tally news = tally_since(counted, &watch->counted);
    watch->counted = counted;
    watch->traffic += news.requests + news.tunnels;
    news.time = (uint64_t)elapsed;
    symptoms_update(symptoms, watch->route, &news, &watch->habits, now);
    recorder_add(&activity->recorder, &news, symptoms->peaks);
    activity->recorder.waiting = symptoms->waiting;
    activity->recorder.answering = symptoms->answering;
}

static void keep_larger(const struct symptoms **largest, const struct symptoms *symptoms)
{
    if (symptoms->pool.size > (*largest ? (*largest)->pool.size : 0))
        *largest = symptoms;
}

static void add_to_total(struct monitor *monitor, const struct symptoms *symptoms)
{
    unfinished_add(&monitor->total.recorder.waiting, symptoms->waiting);
    unfinished_add(&monitor->total.recorder.answering, symptoms->answering);
    keep_larger(&monitor->largest.of_all, symptoms);
    if (symptoms->stalled) {
        keep_larger(&monitor->largest.of_stalled, symptoms);
        monitor->largest.held_by_stalled += symptoms->pool.size;
    }
}

/* Returns whether any route is active. */
static bool examine_routes(struct monitor *monitor, mono_t now)
{
    bool any = false;
    monitor->largest = (struct largest_routes){0};
    monitor->total.recorder.waiting = monitor->total.recorder.answering = (struct unfinished){0};
    FOR_EACH_WATCH (watch, monitor) {
        if (is_in_use(watch->route, monitor->last_look)) {
            if (!watch->activity)
                watch->activity = xcalloc(1, sizeof(*watch->activity));
            watch->activity->last_active = now;
        }
        if (watch->activity) {
            examine(watch, now - monitor->last_look, now);
            add_to_total(monitor, &watch->activity->symptoms);
            any = true;
        }
    }
    return any;
}

/* The routes' news would leave out a route that came and went between two looks. */
static void examine_total(struct monitor *monitor)
{
    struct counters counters = {0};
    upstreams_counters(monitor->upstreams, &counters);
    struct tally counted = tally_of_counters(&counters);
    struct tally news = tally_since(counted, &monitor->total.counted);
    if (memcmp(&news, &(struct tally){0}, sizeof(news)) != 0)
        state_figures_changed(monitor->upstreams->io->state);
    monitor->total.counted = counted;
    recorder_add(&monitor->total.recorder, &news, pool_take_peaks(&monitor->upstreams->pool));
}

/* Steps */

static void close_route_step(struct monitor *monitor, struct watch *watch)
{
    struct activity *activity = watch->activity;
    struct step step = activity ? recorder_step(&activity->recorder) : (struct step){0};
    if (watch->labelled)
        series_add(&watch->series, monitor->step, &step);
    else
        series_clear(&watch->series);
    watch->traffic = watch->traffic * 7 / 8;
    if (!activity)
        return;
    recorder_advance(&activity->recorder, activity->symptoms.pool.gauges);
    if (monitor->last_look - activity->last_active > ACTIVITY_LIFETIME &&
        findings_are_empty(&activity->findings)) {
        free(activity);
        watch->activity = NULL;
    }
}

static void close_step(struct monitor *monitor)
{
    struct step step = recorder_step(&monitor->total.recorder);
    series_add(&monitor->total.series, monitor->step, &step);
    recorder_advance(&monitor->total.recorder, upstreams_gauges(monitor->upstreams));
    FOR_EACH_WATCH (watch, monitor)
        close_route_step(monitor, watch);
    monitor->label_moves = MIN(monitor->label_moves + 1, MOST_LABEL_MOVES);
}

void monitor_look(struct monitor *monitor)
{
    mono_t now = clock_now();
    uint64_t begun_or_ended = monitor->events.count + monitor->events.ended;
    monitor_match_routes(monitor);
    if (examine_routes(monitor, now))
        examine_total(monitor);
    apps_tidy(monitor->apps, now);
    FOR_EACH_WATCH (watch, monitor) {
        if (watch->activity)
            findings_observe(&watch->activity->findings, &watch->activity->symptoms,
                             &monitor->largest, &monitor->events, now);
    }
    if (monitor->events.count + monitor->events.ended != begun_or_ended)
        state_changed(monitor->upstreams->io->state);
    monitor->last_look = now;
    relabel(monitor);

    uint64_t step = (uint64_t)((now - monitor->origin) / STEP_TIME);
    /* After a pause, a second step gives the resting gauges for all those that were missed. */
    for (unsigned closed = 0; monitor->step < step && closed < 2; closed++, monitor->step++)
        close_step(monitor);
    monitor->step = step;
    if (now - monitor->started > HOUR + STEP_TIME)
        saved_history_clear(&monitor->saved);
}

void monitor_read_steps(const struct monitor *monitor, const struct series *series,
                        const struct recorder *recorder, uint64_t first, size_t count,
                        struct step *steps)
{
    series_read(series, first, count, steps);
    if (monitor->step - first < count)
        steps[monitor->step - first] = series_join(
            series, monitor->step, recorder ? recorder_step(recorder) : (struct step){0});
}

/* Looks keep to a fixed beat, so that one falls at the end of each step. */
static void run(struct task *task)
{
    struct monitor *monitor = CONTAINER_OF(task, struct monitor, task);
    monitor_look(monitor);
    duration_t age = monitor->last_look - monitor->origin;
    task_wake_at(task, monitor->last_look - age % LOOK_INTERVAL + LOOK_INTERVAL);
}

void monitor_note_reload(struct monitor *monitor)
{
    monitor->reloaded = true;
    apps_reconsider(monitor->apps, monitor->upstreams->config);
    FOR_EACH_WATCH (watch, monitor) {
        if (watch->activity)
            findings_note_reload(&watch->activity->findings);
    }
}

struct monitor *monitor_new(struct upstreams *upstreams, struct apps *apps)
{
    struct monitor *monitor = xcalloc(1, sizeof(*monitor));
    monitor->upstreams = upstreams;
    monitor->apps = apps;
    monitor->origin = monitor->started = monitor->last_look = clock_now();
    monitor->label_moves = MOST_LABEL_MOVES;
    monitor->started_at = wall_now();
    saved_history_init(monitor, upstreams->io->state);
    saved_events_init(monitor, upstreams->io->state);
    saved_apps_init(monitor, upstreams->io->state);
    task_init(&monitor->task, upstreams->io->loop, run);
    task_wake(&monitor->task);
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    FOR_EACH_WATCH (watch, monitor)
        watch->route = NULL;
    drop_forgotten(monitor);
    series_clear(&monitor->total.series);
    events_clear(&monitor->events);
    saved_history_clear(&monitor->saved);
    labels_clear(&monitor->labels);
    task_cancel(&monitor->task);
    free(monitor);
}
