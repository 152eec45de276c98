/* Findings about a pool that is full. */
#include <math.h>
#include <stdio.h>

#include "doctor/findings/advice.h"
#include "doctor/findings/holders.h"
#include "doctor/findings/kinds.h"

#define QUEUED_PERCENT 5
#define DELAY_PERCENT 20 /* of the time that calls hold a connection */
#define LEAST_WAIT (5 * MILLISECOND)
#define LONG_QUEUE_WAIT (250 * MILLISECOND)
/* A pool should hold this many times the connections that it needs on average. */
#define HEADROOM 2
/* A lease is long this soon if such leases hold half of the pool. */
#define CROWDING_LEASE (4 * SECOND)

static unsigned max_per_route(const struct facts *facts)
{
    return route_settings(facts->route)->pool.max_per_route;
}

/* Both limits */

#define RAISED_SINCE " has been raised since, and no request has waited for it. Keep it as it is:"

static struct duration_text limit_text(unsigned limit)
{
    struct duration_text result = {"off"};
    if (limit != UNLIMITED)
        snprintf(result.text, sizeof(result.text), "%u", limit);
    return result;
}

static bool is_long_queue(struct pool_gauges gauges, duration_t wait)
{
    return 2 * gauges.pending >= gauges.leased || wait >= LONG_QUEUE_WAIT;
}

/* A few short waits are what a pool is for. A queue counts even if no look falls within it. */
static bool queue_hurts(const struct facts *facts, struct held_back queue)
{
    const struct tally *news = facts->news;
    const struct symptoms *symptoms = facts->symptoms;
    if (queue.pending > 0 && is_long_queue(symptoms->pool.gauges, symptoms->waiting.longest))
        return true;
    duration_t wait = mean_time(news->wait_time, queue.queued);
    return queue.queued > 0 && wait >= LEAST_WAIT &&
           (is_long_queue(symptoms->peaks, wait) ||
            100 * news->wait_time >= DELAY_PERCENT * news->lease_time);
}

/* Once waits have hurt, any wait keeps the finding. */
static struct signs observe_queue(const struct facts *facts, enum finding_code code,
                                  struct held_back queue, bool refusing)
{
    /* A finding has already counted the waits that its last look saw. */
    if (facts->found[code])
        queue.queued = MAX(queue.joined, queue.pending);
    uint64_t all = MAX(facts->news->requests, 1);
    if (refusing || queue_hurts(facts, queue))
        return (struct signs){all, all};
    return (struct signs){facts->found[code] ? queue.queued : 0, all};
}

/* With no room to queue, requests are refused before either limit counts them. */
static bool refuses_at_route_max(const struct facts *facts)
{
    return facts->news->rejected > 0 && facts->symptoms->peaks.leased >= max_per_route(facts);
}

static void note_queue(struct record *record, const struct symptoms *symptoms,
                       struct held_back queue)
{
    /* At the first sign, some may have been waiting since before it. */
    record->queued += record->queued > 0 ? queue.joined : MAX(queue.queued, queue.pending);
    record->still_waiting = symptoms->waiting.total;
    record->most_wanted =
        MAX(record->most_wanted, symptoms->pool.gauges.leased + symptoms->pool.gauges.pending);
}

static void describe_queue(struct buf *out, const struct record *record)
{
    const struct tally *counted = &record->counted;
    uint64_t waited = counted->wait_time + (uint64_t)record->still_waiting;
    buf_printf(out, " %ju of %ju requests queued", (uintmax_t)record->queued,
               (uintmax_t)MAX(counted->requests, record->queued));
    if (record->queued > 0)
        buf_printf(out, ", for %s on average", brief(mean_time(waited, record->queued)).text);
    if (counted->rejected > 0)
        buf_printf(out, ", and %ju got 503", (uintmax_t)counted->rejected);
    buf_printf(out, ".");
}

static void describe_pending(struct buf *out, const struct facts *facts)
{
    buf_printf(out, " %u pending now.", facts->symptoms->pool.gauges.pending);
}

/* Whether the pool was full of calls that got no answer, for a part of this finding. */
static bool was_hung(const struct record *record)
{
    const struct tally *counted = &record->counted;
    return (counted->hung_time > 0 && 20 * counted->hung_time >= counted->time) ||
           (counted->timeouts > 0 && 4 * counted->timeouts >= counted->leases);
}

static bool is_hung(const struct facts *facts)
{
    return facts->symptoms->stalled || was_hung(facts->record);
}

/* total_saturated */

static struct signs observe_total(const struct facts *facts)
{
    bool full = facts->news->queued_at_total_max > 0 || facts->found[FINDING_TOTAL_SATURATED] ||
                pool_is_full(&facts->route->upstreams->pool);
    return observe_queue(facts, FINDING_TOTAL_SATURATED, facts->symptoms->at_total_max,
                         full && facts->news->rejected > 0 && !refuses_at_route_max(facts));
}

static unsigned limit_total(const struct facts *facts)
{
    return facts->symptoms->at_total_max.limit;
}

static void note_total(struct record *record, const struct facts *facts)
{
    const struct symptoms *largest = facts->largest->of_all;
    note_queue(record, facts->symptoms, facts->symptoms->at_total_max);
    if (!largest)
        return;
    struct buf words = {0};
    buf_printf(&words, ", of which %s holds %u", largest->route->name, largest->pool.size);
    record_moment(record, largest->pool.size, &words);
}

static void describe_total(struct buf *out, const struct record *record)
{
    buf_printf(out, "Held back by max_total (%u)%s.", record->limit, record_worst(record));
    describe_queue(out, record);
}

static void advise_total(struct buf *out, const struct facts *facts)
{
    const struct symptoms *stalled = facts->largest->of_stalled;
    const struct upstreams *upstreams = facts->route->upstreams;
    unsigned now = upstreams->config->limits.max_total;
    if (now > facts->record->limit) {
        buf_printf(out, "max_total" RAISED_SINCE "\n\nlimits:\n  max_total: %s",
                   limit_text(now).text);
    } else if (stalled && 4 * facts->largest->held_by_stalled >= now) {
        advise_on_hang(out, stalled);
    } else if (is_hung(facts)) {
        advise_on_hang(out, facts->symptoms);
    } else {
        double max = facts->record->limit;
        buf_printf(out,
                   "Raise max_total, or lower max_per_route for the route that holds the most:\n\n"
                   "limits:\n  max_total: %.0f",
                   fmax(max * HEADROOM, max + upstreams_gauges(upstreams).pending));
    }
}

const struct finding_kind total_saturated = {
    .code = "total_saturated",
    .title = "Waiting at max_total",
    .critical = true,
    .threshold = {.count = 1, .percent = QUEUED_PERCENT},
    .observe = observe_total,
    .limit = limit_total,
    .note = note_total,
    .describe = describe_total,
    .describe_now = describe_pending,
    .advise = advise_total,
};

/* long_leases */

static struct long_leases find_long_leases(const struct facts *facts)
{
    if (facts->symptoms->pool.gauges.leased == 0)
        return (struct long_leases){0};
    struct long_leases leases = leases_longer_than(facts->route, CROWDING_LEASE);
    if (2 * (uint64_t)leases.count >= max_per_route(facts))
        return leases;
    return leases_longer_than(facts->route, route_settings(facts->route)->pool.lease_timeout);
}

static struct signs observe_long_leases(const struct facts *facts)
{
    return signs_of_state(find_long_leases(facts).count > 0);
}

static void note_long_leases(struct record *record, const struct facts *facts)
{
    struct long_leases leases = find_long_leases(facts);
    char holder[ADDRESS_TEXT_SIZE];
    struct buf words = {0};
    buf_printf(&words, "%u of %u leased connections were held for over %s.", leases.count,
               facts->symptoms->pool.gauges.leased, brief(leases.threshold).text);
    describe_holders(&words, facts->route);
    buf_printf(&words, " The longest lease was that of client %s, at %s.",
               address_format(&leases.holder, holder), brief(leases.longest).text);
    record_moment(record, leases.count * (uint64_t)leases.longest, &words);
}

static void describe_long_leases(struct buf *out, const struct record *record)
{
    buf_printf(out, "%s", record_worst(record));
}

static void advise_on_holders(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "The upstream is slow to answer, or a client is slow to read; /connections "
                    "lists each holder. limits.client_stall_timeout ends a client that has stopped "
                    "reading, and this ends a call whose upstream has fallen silent:");
    advise_settings(out, facts->route, "response_timeout: %s",
                    brief(MIN(route_settings(facts->route)->response_timeout, 30 * SECOND)).text);
}

static void advise_long_leases(struct buf *out, const struct facts *facts)
{
    if (facts->symptoms->hanging)
        advise_on_hang(out, facts->symptoms);
    else
        advise_on_holders(out, facts);
}

const struct finding_kind long_leases = {
    .code = "long_leases",
    .title = "Connections are held for long",
    .threshold = {.count = 1},
    .observe = observe_long_leases,
    .note = note_long_leases,
    .describe = describe_long_leases,
    .advise = advise_long_leases,
};

/* route_saturated */

static struct signs observe_route(const struct facts *facts)
{
    return observe_queue(facts, FINDING_ROUTE_SATURATED, facts->symptoms->at_route_max,
                         refuses_at_route_max(facts));
}

static double request_rate(const struct tally *tally)
{
    return (double)tally->requests / to_seconds(MAX((duration_t)tally->time, SECOND));
}

static unsigned limit_route(const struct facts *facts)
{
    return facts->symptoms->at_route_max.limit;
}

static void note_route(struct record *record, const struct facts *facts)
{
    struct buf words = {0};
    note_queue(record, facts->symptoms, facts->symptoms->at_route_max);
    if (facts->symptoms->at_route_max.pending > 0)
        describe_holders(&words, facts->route);
    record_moment(record, facts->symptoms->pool.gauges.leased, &words);
}

static void describe_route(struct buf *out, const struct record *record)
{
    const struct tally *counted = &record->counted;
    buf_printf(out, "Held back by max_per_route (%u).%s", record->limit, record_worst(record));
    describe_queue(out, record);
    buf_printf(out, " There were %.1f requests a second", request_rate(counted));
    if (counted->leases > 0 && !was_hung(record))
        buf_printf(out, ", and each held a connection for %s",
                   brief(mean_time(counted->lease_time, counted->leases)).text);
    buf_printf(out, ".");
}

/* A burst too short for the rate to show still makes requests wait longer than they hold. */
static double pool_size_needed(const struct record *record)
{
    const struct tally *counted = &record->counted;
    double max = record->limit;
    double average =
        request_rate(counted) * to_seconds(mean_time(counted->lease_time, counted->leases));
    double burst = max * (1 + (double)counted->wait_time / fmax((double)counted->lease_time, 1));
    burst = fmin(burst, max + (double)record->queued);
    return ceil(fmax(fmax(HEADROOM * average, 1.5 * max), fmax(burst, record->most_wanted)));
}

static void advise_route(struct buf *out, const struct facts *facts)
{
    if (max_per_route(facts) > facts->record->limit) {
        buf_printf(out, "max_per_route" RAISED_SINCE);
        advise_settings(out, facts->route, "max_per_route: %s",
                        limit_text(max_per_route(facts)).text);
    } else if (is_hung(facts)) {
        advise_on_hang(out, facts->symptoms);
    } else if (facts->symptoms->stuck) {
        advise_on_holders(out, facts);
    } else {
        double size = pool_size_needed(facts->record);
        buf_printf(out, "If the upstream can take more at once, raise max_per_route to fit:");
        advise_settings(out, facts->route, "max_per_route: %.0f", size);
        if (size > facts->route->upstreams->config->limits.max_total)
            buf_printf(out, "\nlimits:\n  max_total: %.0f", size * HEADROOM);
    }
}

const struct finding_kind route_saturated = {
    .code = "route_saturated",
    .title = "Waiting at max_per_route",
    .critical = true,
    .threshold = {.count = 1, .percent = QUEUED_PERCENT},
    .observe = observe_route,
    .limit = limit_route,
    .note = note_route,
    .describe = describe_route,
    .describe_now = describe_pending,
    .advise = advise_route,
};
