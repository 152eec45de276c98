#include "doctor/doctor.h"

#include <stdlib.h>

#include "base/json_writer.h"

/* When every route fails, a few say it as well as a thousand. */
#define MAX_FINDINGS_PER_CODE 20
#define MAX_EVENTS 20
#define MAX_TUNNELLED 100

/* Empties the buffer. */
static void put_words(struct buf *out, const char *key, struct buf *words)
{
    buf_append(words, (struct slice){"", 1});
    put_string(out, key, buf_slice(words).ptr);
    buf_clear(words);
}

/* Findings of the daemon */

struct listing {
    struct daemon_report report;
    struct buf *out; /* NULL only counts */
    const char *code;
    bool critical; /* which ones to list */
    unsigned count;
};

static void put_daemon_finding(struct daemon_report *report, const struct daemon_finding *finding)
{
    struct listing *listing = CONTAINER_OF(report, struct listing, report);
    struct buf *out = listing->out;
    if (++listing->count > MAX_FINDINGS_PER_CODE || !out || finding->critical != listing->critical)
        return;
    struct finding_kind kind = {listing->code, finding->title, .critical = finding->critical};
    struct buf words = {0};
    put_open(out, NULL, '{');
    put_kind_and_state(out, &kind, FINDING_ACTIVE);
    put_string(out, "route", NULL);
    put_string(out, "rule", finding->rule);
    buf_append(&words, buf_slice(&finding->evidence));
    put_words(out, "evidence", &words);
    buf_append(&words, buf_slice(&finding->advice));
    put_words(out, "advice", &words);
    put_time(out, "began", finding->began);
    put_time(out, "last_seen", 0);
    put_close(out, '}');
}

unsigned doctor_count_of_daemon(const struct overview *overview, const struct monitor *monitor,
                                const struct daemon_finding_kind *kind)
{
    struct listing listing = {.report = {overview, monitor, put_daemon_finding}};
    kind->find(&listing.report);
    return listing.count;
}

/* Returns how many it left out, of any severity. */
static unsigned put_daemon_findings(struct buf *out, const struct overview *overview,
                                    const struct monitor *monitor, bool critical)
{
    unsigned omitted = 0;
    for (const struct daemon_finding_kind *kind = daemon_finding_kinds; kind->code; kind++) {
        struct listing listing = {
            {overview, monitor, put_daemon_finding}, out, kind->code, .critical = critical};
        kind->find(&listing.report);
        omitted += (unsigned)minus(listing.count, MAX_FINDINGS_PER_CODE);
    }
    return omitted;
}

/* Findings of routes */

static const struct finding *finding_in_state(const struct watch *watch, enum finding_code code,
                                              enum finding_state state)
{
    const struct finding *finding =
        watch->activity ? findings_get(&watch->activity->findings, code) : NULL;
    return finding && finding->life.state == state ? finding : NULL;
}

unsigned doctor_count(const struct monitor *monitor, enum finding_code code)
{
    unsigned count = 0;
    FOR_EACH_WATCH (watch, monitor)
        count += finding_in_state(watch, code, FINDING_ACTIVE) != NULL;
    return count;
}

static void put_finding(struct buf *out, const struct finding_kind *kind,
                        const struct finding *finding, const struct facts *facts)
{
    struct buf words = {0};
    put_open(out, NULL, '{');
    put_kind_and_state(out, kind, finding->life.state);
    put_string(out, "route", facts->route->name);
    put_string(out, "rule", facts->route->rule->name);
    buf_printf(&words, "%s", finding->evidence);
    if (kind->describe_now)
        kind->describe_now(&words, facts);
    if (finding->reloaded)
        buf_printf(&words, " It has not been seen since the last reload.");
    put_words(out, "evidence", &words);
    kind->advise(&words, facts);
    put_words(out, "advice", &words);
    put_time(out, "began", finding->began);
    put_time(out, "last_seen", finding->last_seen);
    put_close(out, '}');
}

/* Returns how many it left out. `listed` counts those of the code in any state. */
static unsigned put_findings(struct buf *out, const struct monitor *monitor, enum finding_code code,
                             enum finding_state state, unsigned *listed)
{
    unsigned omitted = 0;
    FOR_EACH_WATCH (watch, monitor) {
        const struct finding *finding = finding_in_state(watch, code, state);
        if (finding && *listed < MAX_FINDINGS_PER_CODE) {
            const struct symptoms *symptoms = &watch->activity->symptoms;
            put_finding(out, finding_kinds[code], finding,
                        &(struct facts){watch->route, symptoms, &symptoms->news, &finding->record,
                                        .largest = &monitor->largest});
            ++*listed;
        } else if (finding) {
            omitted++;
        }
    }
    return omitted;
}

/* The latest that have ended, oldest first. */
static void put_ended_events(struct buf *out, const struct events *events)
{
    uint64_t id = events->count;
    for (unsigned found = 0; id > events_oldest(events) && found < MAX_EVENTS;)
        found += events_find(events, --id)->ended != 0;
    for (; id < events->count; id++) {
        if (events_find(events, id)->ended)
            put_event(out, events_find(events, id));
    }
}

static int most_saved_first(const void *a, const void *b)
{
    duration_t one = tally_tunnel_savings(&(*(const struct watch *const *)a)->counted);
    duration_t other = tally_tunnel_savings(&(*(const struct watch *const *)b)->counted);
    return (one < other) - (one > other);
}

/* However few its calls, a host that is tunnelled is one that `intercept` could pool. */
static void put_tunnelled(struct buf *out, const struct monitor *monitor)
{
    const struct watch **watches = xcalloc(HASH_COUNT(monitor->watches) + 1, sizeof(*watches));
    size_t count = 0;
    FOR_EACH_WATCH (watch, monitor) {
        if (watch->counted.tunnels > 0 && !route_settings(watch->route)->intercept)
            watches[count++] = watch;
    }
    qsort(watches, count, sizeof(*watches), most_saved_first);
    put_open(out, "tunnelled", '[');
    for (size_t i = 0; i < MIN(count, MAX_TUNNELLED); i++) {
        put_open(out, NULL, '{');
        put_string(out, "route", watches[i]->route->name);
        put_string(out, "rule", watches[i]->route->rule->name);
        put_number(out, "tunnels", watches[i]->counted.tunnels);
        put_seconds(out, "would_save_seconds", tally_tunnel_savings(&watches[i]->counted));
        put_close(out, '}');
    }
    put_close(out, ']');
    free(watches);
}

void doctor_render(struct buf *out, const struct overview *overview, const struct monitor *monitor)
{
    unsigned listed[FINDING_CODES] = {0};
    unsigned omitted = 0;
    unsigned omitted_unconfirmed = 0;
    put_open(out, NULL, '{');
    put_open(out, "findings", '[');
    put_daemon_findings(out, overview, monitor, true);
    for (enum finding_code code = 0; code < FINDING_CODES; code++)
        omitted += put_findings(out, monitor, code, FINDING_ACTIVE, &listed[code]);
    omitted += put_daemon_findings(out, overview, monitor, false);
    for (enum finding_code code = 0; code < FINDING_CODES; code++)
        omitted_unconfirmed += put_findings(out, monitor, code, FINDING_UNCONFIRMED, &listed[code]);
    put_close(out, ']');
    put_number(out, "omitted", omitted);
    put_number(out, "omitted_unconfirmed", omitted_unconfirmed);
    put_tunnelled(out, monitor);
    put_open(out, "events", '[');
    put_ended_events(out, &monitor->events);
    put_close(out, ']');
    put_close(out, '}');
}
