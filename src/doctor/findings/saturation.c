/* Findings about a pool that is full. */
#include <math.h>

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

static unsigned max_total(const struct facts *facts)
{
    return facts->route->upstreams->config->limits.max_total;
}

/* Both limits */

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

static void describe_queue(struct buf *out, const struct facts *facts, uint64_t queued)
{
    const struct tally *since = facts->since;
    const struct unfinished *waiting = &facts->symptoms->waiting;
    buf_printf(out, " %ju of %ju requests queued", (uintmax_t)queued,
               (uintmax_t)MAX(since->requests, queued));
    if (queued > 0)
        buf_printf(out, ", for %s on average",
                   brief(mean_time(since->wait_time + (uint64_t)waiting->total, queued)).text);
    if (since->rejected > 0)
        buf_printf(out, ", and %ju got 503", (uintmax_t)since->rejected);
    buf_printf(out, ".");
}

static void describe_pending(struct buf *out, const struct facts *facts)
{
    buf_printf(out, " %u pending now.", facts->symptoms->pool.gauges.pending);
}

/* Whether the pool is full of calls that get no answer, or was for a part of this finding. */
static bool is_hung(const struct facts *facts)
{
    const struct tally *since = facts->since;
    return facts->symptoms->stalled ||
           (since->hung_time > 0 && 20 * since->hung_time >= since->time) ||
           (since->timeouts > 0 && 4 * since->timeouts >= since->leases);
}

/* total_saturated */

static struct signs observe_total(const struct facts *facts)
{
    bool full = facts->news->queued_at_total_max > 0 || facts->found[FINDING_TOTAL_SATURATED] ||
                pool_is_full(&facts->route->upstreams->pool);
    return observe_queue(facts, FINDING_TOTAL_SATURATED, facts->symptoms->at_total_max,
                         full && facts->news->rejected > 0 && !refuses_at_route_max(facts));
}

static void describe_total(struct buf *out, const struct facts *facts)
{
    const struct symptoms *largest = facts->largest->of_all;
    buf_printf(out, "Held back by max_total (%u)", max_total(facts));
    if (largest)
        buf_printf(out, ", of which %s holds %u", largest->route->name, largest->pool.size);
    buf_printf(out, ".");
    describe_queue(out, facts,
                   MAX(facts->since->queued_at_total_max, facts->symptoms->at_total_max.queued));
}

static void advise_total(struct buf *out, const struct facts *facts)
{
    const struct symptoms *stalled = facts->largest->of_stalled;
    if (stalled && 4 * facts->largest->held_by_stalled >= max_total(facts)) {
        advise_on_hang(out, stalled);
    } else if (is_hung(facts)) {
        advise_on_hang(out, facts->symptoms);
    } else {
        double max = max_total(facts);
        buf_printf(out,
                   "Raise max_total, or lower max_per_route for the route that holds the most:\n\n"
                   "limits:\n  max_total: %.0f",
                   fmax(max * HEADROOM, max + upstreams_gauges(facts->route->upstreams).pending));
    }
}

const struct finding_kind total_saturated = {
    .code = "total_saturated",
    .title = "Waiting at max_total",
    .critical = true,
    .threshold = {.count = 1, .percent = QUEUED_PERCENT},
    .observe = observe_total,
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

static void describe_long_leases(struct buf *out, const struct facts *facts)
{
    struct long_leases leases = find_long_leases(facts);
    char holder[ADDRESS_TEXT_SIZE];
    buf_printf(out, "%u of %u leased connections were held for over %s.", leases.count,
               facts->symptoms->pool.gauges.leased, brief(leases.threshold).text);
    describe_holders(out, facts->route);
    buf_printf(out, " The longest lease was that of client %s, at %s.",
               address_format(&leases.holder, holder), brief(leases.longest).text);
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

static void describe_route(struct buf *out, const struct facts *facts)
{
    const struct tally *since = facts->since;
    buf_printf(out, "Held back by max_per_route (%u).", max_per_route(facts));
    describe_holders(out, facts->route);
    describe_queue(out, facts,
                   MAX(since->queued_at_route_max, facts->symptoms->at_route_max.queued));
    buf_printf(out, " There were %.1f requests a second", request_rate(since));
    if (since->leases > 0 && !is_hung(facts))
        buf_printf(out, ", and each held a connection for %s",
                   brief(mean_time(since->lease_time, since->leases)).text);
    buf_printf(out, ".");
}

/* A burst too short for the rate to show still makes requests wait longer than they hold. */
static double pool_size_needed(const struct facts *facts)
{
    const struct tally *since = facts->since;
    const struct pool_gauges *gauges = &facts->symptoms->pool.gauges;
    double max = max_per_route(facts);
    double average = request_rate(since) * to_seconds(mean_time(since->lease_time, since->leases));
    double burst = max * (1 + (double)since->wait_time / fmax((double)since->lease_time, 1));
    burst = fmin(burst, max + (double)since->queued_at_route_max);
    return ceil(
        fmax(fmax(HEADROOM * average, 1.5 * max), fmax(burst, gauges->leased + gauges->pending)));
}

static void advise_route(struct buf *out, const struct facts *facts)
{
    if (is_hung(facts)) {
        advise_on_hang(out, facts->symptoms);
    } else if (facts->symptoms->stuck) {
        advise_on_holders(out, facts);
    } else {
        double size = pool_size_needed(facts);
        buf_printf(out, "If the upstream can take more at once, raise max_per_route to fit:");
        advise_settings(out, facts->route, "max_per_route: %.0f", size);
        if (size > max_total(facts))
            buf_printf(out, "\nlimits:\n  max_total: %.0f", size * HEADROOM);
    }
}

const struct finding_kind route_saturated = {
    .code = "route_saturated",
    .title = "Waiting at max_per_route",
    .critical = true,
    .threshold = {.count = 1, .percent = QUEUED_PERCENT},
    .observe = observe_route,
    .describe = describe_route,
    .describe_now = describe_pending,
    .advise = advise_route,
};
