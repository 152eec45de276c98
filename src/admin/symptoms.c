#include "admin/symptoms.h"

/* The least that is a pattern, and not bad luck. */
#define MIN_FAILURES 3
#define MIN_STALE 2
#define MIN_REOPENED 3
#define MIN_TUNNELS 3
#define MIN_QUEUE_WAIT_MS 5
/* A lease is long this soon if such leases hold half of the pool. */
#define CROWDING_LEASE (5 * SECOND)

static bool at_least_percent(uint64_t part, uint64_t percent, uint64_t whole)
{
    return part * 100 >= whole * percent;
}

static uint32_t minus(uint32_t a, uint32_t b)
{
    return a > b ? a - b : 0;
}

static bool is_failing(const struct symptoms *symptoms)
{
    const struct tally *latest = &symptoms->recent.latest;
    if (route_snapshot(symptoms->route).failed_dials > 0 && latest->failed_dials >= MIN_FAILURES)
        return true;
    /* A request lost to a stale connection is that finding's. */
    uint32_t failures = minus(latest->failures, minus(latest->stale, latest->retries));
    bool back_up = route_snapshot(symptoms->route).failed_dials == 0 && latest->opened > 0 &&
                   failures <= latest->failed_dials;
    return !back_up && failures >= MIN_FAILURES &&
           at_least_percent(failures, 10, latest->requests + latest->tunnels);
}

/* A queue is what a pool is for, until it refuses requests or makes many of them wait. */
static bool queue_hurts(const struct symptoms *symptoms, uint32_t queued, bool at_limit_now)
{
    const struct tally *minute = &symptoms->recent.minute;
    if (at_limit_now && symptoms->gauges.pending > 0)
        return true;
    return queued > 0 &&
           (minute->rejected > 0 || (at_least_percent(queued, 5, minute->requests) &&
                                     minute->wait_ms >= (uint64_t)queued * MIN_QUEUE_WAIT_MS));
}

static void find_saturation(struct symptoms *symptoms)
{
    struct pool_snapshot pool = route_snapshot(symptoms->route);
    unsigned max = route_settings(symptoms->route)->pool.max_per_route;
    const struct tally *minute = &symptoms->recent.minute;
    bool by_total = queue_hurts(symptoms, minute->queued_at_total_max, pool.held_back);
    bool by_route =
        queue_hurts(symptoms, minute->queued_at_route_max, symptoms->gauges.leased >= max);
    /* With no room to queue, requests are refused before either limit counts them. */
    if (minute->rejected > 0 && !by_total && !by_route) {
        by_route = pool.peak_size >= max;
        by_total = !by_route && pool_is_full(&symptoms->route->upstreams->pool);
    }
    symptoms->found[FINDING_TOTAL_SATURATED] = by_total;
    symptoms->found[FINDING_ROUTE_SATURATED] = by_route;
}

static void note_lease(const struct connection_view *view, void *context)
{
    struct long_leases *leases = context;
    /* An HTTP/2 connection with room for more streams is in nobody's way. */
    if (!view->client || view->state == CONN_SHARED || view->held < leases->threshold)
        return;
    leases->count++;
    if (view->held >= leases->longest) {
        leases->longest = view->held;
        leases->holder = *view->client;
    }
}

static struct long_leases leases_longer_than(const struct route *route, duration_t threshold)
{
    struct long_leases leases = {.threshold = threshold};
    route_each_connection(route, note_lease, &leases);
    return leases;
}

static void find_long_leases(struct symptoms *symptoms)
{
    if (symptoms->gauges.leased == 0)
        return;
    const struct pool_limits *limits = &route_settings(symptoms->route)->pool;
    struct long_leases leases = leases_longer_than(symptoms->route, CROWDING_LEASE);
    if (!at_least_percent(leases.count, 50, limits->max_per_route))
        leases = leases_longer_than(symptoms->route, limits->lease_timeout);
    symptoms->long_leases = leases;
    symptoms->found[FINDING_LONG_LEASES] = leases.count > 0;
}

/* Some closes are asked for, and some belong to another finding. */
static bool is_waste(enum close_reason reason)
{
    return reason != CLOSE_DRAINED && reason != CLOSE_UPGRADED && reason != CLOSE_DNS_CHANGED &&
           reason != CLOSE_TIMEOUT;
}

static bool is_by_a_setting(enum close_reason reason)
{
    return reason == CLOSE_TTL || reason == CLOSE_IDLE || reason == CLOSE_MAX_REQUESTS ||
           reason == CLOSE_EVICTED;
}

static void find_poor_reuse(struct symptoms *symptoms)
{
    const struct tally *latest = &symptoms->recent.latest;
    uint32_t wasted = 0;
    for (enum close_reason reason = CLOSE_NONE + 1; reason < CLOSE_REASONS; reason++) {
        uint32_t closed = is_waste(reason) ? latest->closed[reason] : 0;
        wasted += closed;
        if (closed > latest->closed[symptoms->usual_close])
            symptoms->usual_close = reason;
    }
    /* A pool that grows for a burst is healthy; one that reopens what was closed is not. */
    bool refused_by_upstream = symptoms->usual_close == CLOSE_CONNECTION_CLOSE;
    uint32_t reopened = minus(latest->opened, refused_by_upstream ? 0 : latest->growth);
    uint32_t cold = minus(latest->requests, latest->reused);
    uint32_t needless = MIN(MIN(reopened, wasted), cold);
    if (needless < MIN_REOPENED || !at_least_percent(needless, 15, latest->requests))
        return;
    bool none = !at_least_percent(latest->reused, 10, latest->requests) &&
                !is_by_a_setting(symptoms->usual_close);
    symptoms->found[none ? FINDING_NO_REUSE : FINDING_HANDSHAKE_CHURN] = true;
}

struct symptoms symptoms_of(const struct route *route, const struct history *history, mono_t now)
{
    struct symptoms symptoms = {
        .route = route,
        .recent = history_recent(history, route, now),
        .gauges = route_snapshot(route).gauges,
    };
    const struct tally *minute = &symptoms.recent.minute;
    bool *found = symptoms.found;
    found[FINDING_UPSTREAM_FAILING] = is_failing(&symptoms);
    found[FINDING_STALE_CONNECTIONS] = minute->stale >= MIN_STALE;
    found[FINDING_UNPOOLED_TUNNELS] =
        minute->tunnels > 0 && MAX(minute->tunnels, symptoms.recent.latest.tunnels) >= MIN_TUNNELS;
    find_saturation(&symptoms);
    find_long_leases(&symptoms);
    /* Either of these closes connections too, and says better why. */
    if (!found[FINDING_UPSTREAM_FAILING] && !found[FINDING_STALE_CONNECTIONS])
        find_poor_reuse(&symptoms);
    return symptoms;
}
