#include "admin/history.h"

#include <math.h>
#include <stdlib.h>

#define INTERVAL (5 * SECOND)
#define MAX_MARKS (MINUTE / INTERVAL + 1)
#define ENOUGH_CALLS 10

struct mark {
    mono_t at;
    struct tally tally;
};

struct record {
    uint64_t route_id;
    mono_t seen;
    struct mark *marks; /* oldest first; one for each interval that changed something */
    size_t count;
    UT_hash_handle hh;
};

struct history {
    struct upstreams *upstreams;
    struct record *records;
    mono_t sampled;
    struct task task;
};

static bool blames_upstream(enum error_type type)
{
    return type != ERROR_CONNECTION_LIMIT_REACHED && type != ERROR_HTTP_REQUEST_ERROR &&
           type != ERROR_HTTP_REQUEST_DENIED && type != ERROR_DESTINATION_IP_PROHIBITED;
}

static struct tally tally_of(const struct route *route)
{
    const struct counters *counters = &route->counters;
    struct tally tally = {
        .requests = counters->requests,
        .reused = counters->reused,
        .opened = counters->opened,
        .growth = route_snapshot(route).peak_size,
        .stale = counters->stale,
        .retries = counters->retries,
        .tunnels = counters->opaque_tunnels,
        .failed_dials = counters->failed_dials,
        .rejected = counters->errors[ERROR_CONNECTION_LIMIT_REACHED],
        .queued_at_route_max = route_snapshot(route).queued_at_route_max,
        .queued_at_total_max = route_snapshot(route).queued_at_total_max,
        .leases = counters->leases,
        .lease_ms = counters->lease_time / MILLISECOND,
        .wait_ms = counters->lease_wait.sum / MILLISECOND,
    };
    for (enum error_type type = 0; type < ERROR_TYPES; type++)
        tally.failures += blames_upstream(type) ? counters->errors[type] : 0;
    for (enum close_reason reason = 0; reason < CLOSE_REASONS; reason++)
        tally.closed[reason] = counters->closed[reason];
    return tally;
}

static struct tally difference(struct tally later, const struct tally *earlier)
{
    for (size_t i = 0; i < sizeof(later) / sizeof(uint32_t); i++)
        ((uint32_t *)&later)[i] -= ((const uint32_t *)earlier)[i];
    return later;
}

static uint32_t calls(const struct tally *tally)
{
    return MAX(tally->requests + tally->tunnels, MAX(tally->failures, tally->failed_dials));
}

static void add_mark(struct record *record, struct mark mark)
{
    if (record->count == MAX_MARKS)
        memmove(record->marks, record->marks + 1, --record->count * sizeof(mark));
    else
        record->marks = xrealloc(record->marks, (record->count + 1) * sizeof(mark));
    record->marks[record->count++] = mark;
}

static struct record *find_record(const struct history *history, const struct route *route)
{
    struct record *record;
    HASH_FIND(hh, history->records, &route->id, sizeof(route->id), record);
    return record;
}

static struct record *add_record(struct history *history, const struct route *route)
{
    struct record *record = xcalloc(1, sizeof(*record));
    record->route_id = route->id;
    add_mark(record, (struct mark){0});
    HASH_ADD(hh, history->records, route_id, sizeof(record->route_id), record);
    return record;
}

static void drop_records_older_than(struct history *history, mono_t time)
{
    struct record *record = history->records;
    HASH_CLEAR(hh, history->records);
    for (struct record *next; record; record = next) {
        next = record->hh.next;
        if (record->seen >= time) {
            HASH_ADD(hh, history->records, route_id, sizeof(record->route_id), record);
        } else {
            free(record->marks);
            free(record);
        }
    }
}

static void take_sample(struct history *history, bool afresh)
{
    history->sampled = clock_now();
    FOR_EACH_ROUTE (route, history->upstreams) {
        struct record *record = find_record(history, route);
        if (!record)
            record = add_record(history, route);
        record->seen = history->sampled;
        struct mark mark = {history->sampled, tally_of(route)};
        if (afresh)
            record->count = 0;
        if (afresh ||
            memcmp(&mark.tally, &record->marks[record->count - 1].tally, sizeof(mark.tally)) != 0)
            add_mark(record, mark);
    }
    if (HASH_COUNT(history->records) > HASH_COUNT(history->upstreams->routes))
        drop_records_older_than(history, history->sampled);
}

static void run(struct task *task)
{
    struct history *history = CONTAINER_OF(task, struct history, task);
    if (task_now(task) >= history->sampled + INTERVAL)
        take_sample(history, false);
    task_wake_at(task, history->sampled + INTERVAL);
}

static double rate_since(const struct mark *mark, const struct tally *later, duration_t elapsed)
{
    return (later->requests - mark->tally.requests) / to_seconds(elapsed);
}

struct recent history_recent(const struct history *history, const struct route *route, mono_t now)
{
    static const struct mark beginning;
    const struct record *record = find_record(history, route);
    const struct mark *oldest = record ? record->marks : &beginning;
    const struct mark *newest = record ? oldest + record->count - 1 : oldest;
    const struct tally present = tally_of(route);

    const struct mark *mark = newest;
    while (mark > oldest && mark->at > now - (MINUTE - INTERVAL))
        mark--;
    struct recent recent = {
        .minute = difference(present, &mark->tally),
        .peak_rate = rate_since(newest, &present, MAX(now - history->sampled, SECOND)),
    };
    for (; mark < newest; mark++)
        recent.peak_rate = fmax(recent.peak_rate, rate_since(mark, &mark[1].tally, INTERVAL));
    if (calls(&recent.minute) == 0)
        return recent;
    for (mark = newest;; mark--) {
        recent.latest = difference(present, &mark->tally);
        if (mark == oldest || calls(&recent.latest) >= ENOUGH_CALLS)
            return recent;
    }
}

void history_restart(struct history *history)
{
    take_sample(history, true);
}

struct history *history_new(struct upstreams *upstreams)
{
    struct history *history = xmalloc(sizeof(*history));
    *history = (struct history){.upstreams = upstreams, .sampled = clock_now()};
    task_init(&history->task, upstreams->io->loop, run);
    task_wake(&history->task);
    return history;
}

void history_free(struct history *history)
{
    drop_records_older_than(history, NEVER);
    task_cancel(&history->task);
    free(history);
}
