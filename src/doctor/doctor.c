#include "doctor/doctor.h"

#include <stdlib.h>

#include "base/json_writer.h"
#include "doctor/findings/advice.h"

/* When every route fails, a few say it as well as a thousand. */
#define MAX_FINDINGS_PER_CODE 20
#define MAX_EVENTS 20
#define MAX_TUNNELLED 100

const struct finding_kind no_traffic = {.code = "no_traffic", .title = "No traffic yet"};

/* Empties the buffer. */
static void put_words(struct buf *out, const char *key, struct buf *words)
{
    buf_append(words, (struct slice){"", 1});
    put_string(out, key, buf_slice(words).ptr);
    buf_clear(words);
}

/* no_traffic */

bool doctor_finds_no_traffic(const struct monitor *monitor)
{
    /* A CONNECT that failed, or a request that was denied, shows only as an error. */
    const struct tally *total = &monitor->total.counted;
    return total->requests + total->tunnels + total->errors + total->rejected_certificates == 0;
}

static void describe_no_traffic(struct buf *out, const struct overview *overview)
{
    uint64_t refused = 0;
    for (enum error_type type = 0; type < ERROR_TYPES; type++)
        refused += overview->proxy->errors[type];
    buf_printf(out, "No request has reached a route in the %s since the start.",
               brief(MAX(overview->uptime / SECOND, 1) * SECOND).text);
    if (refused > 0)
        buf_printf(out, " %ju were refused; the log says why.", (uintmax_t)refused);
}

static void append_address(struct buf *out, const struct listen_address *address)
{
    char text[LISTEN_TEXT_SIZE];
    log_append_escaped(out, slice_of(listen_address_format(address, text)));
}

/* As one word for a shell, which would expand an IPv6 address's brackets. */
static void append_address_argument(struct buf *out, const struct listen_address *address)
{
    struct buf word = {0};
    append_address(&word, address);
    struct slice text = buf_slice(&word);
    bool plain = address->ip.any.sa_family == AF_INET;
    buf_printf(out, "%s", plain ? "" : "'");
    for (size_t i = 0; i < text.len; i++)
        buf_append(out, text.ptr[i] == '\'' ? SLICE("'\\''") : (struct slice){text.ptr + i, 1});
    buf_printf(out, "%s", plain ? "" : "'");
    buf_clear(&word);
}

static void advise_no_traffic(struct buf *out, const struct config *config)
{
    struct buf option = {0};
    if (config->admin) {
        buf_printf(&option, " --admin ");
        append_address_argument(&option, config->admin);
    }
    buf_printf(out,
               "Many clients ignore http_proxy in silence. Run the app with `keepwarm exec%.*s -- "
               "COMMAND`, or from a shell that has run `eval \"$(keepwarm env%.*s)\"`. The proxy "
               "listens here:\n\nlisten:",
               SLICE_ARGS(buf_slice(&option)), SLICE_ARGS(buf_slice(&option)));
    buf_clear(&option);
    for (size_t i = 0; i < config->listen.count; i++) {
        buf_printf(out, "\n  - \"");
        append_address(out, &config->listen.addresses[i]);
        buf_printf(out, "\"");
    }
}

static void put_no_traffic(struct buf *out, const struct overview *overview,
                           const struct monitor *monitor)
{
    struct buf words = {0};
    put_open(out, NULL, '{');
    put_kind_and_state(out, &no_traffic, FINDING_ACTIVE);
    put_string(out, "route", NULL);
    put_string(out, "rule", NULL);
    describe_no_traffic(&words, overview);
    put_words(out, "evidence", &words);
    advise_no_traffic(&words, overview->upstreams->config);
    put_words(out, "advice", &words);
    put_time(out, "began", monitor->started_at);
    put_time(out, "last_seen", 0);
    put_close(out, '}');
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
                        &(struct facts){watch->route, symptoms, &symptoms->news, &finding->since,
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
    for (enum finding_code code = 0; code < FINDING_CODES; code++)
        omitted += put_findings(out, monitor, code, FINDING_ACTIVE, &listed[code]);
    if (doctor_finds_no_traffic(monitor))
        put_no_traffic(out, overview, monitor);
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
