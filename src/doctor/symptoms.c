#include "doctor/symptoms.h"

/* The least silence that is a stall, and a hang. A route that is always slow gets longer. */
#define STALL_TIME SECOND
#define HANG_TIME (3 * SECOND)
/*
 * A slow upstream is silent too. While no call has been given up, a hang takes this long, and
 * longer still on a route that has never answered, as nothing is known of its pace.
 */
#define COSTLESS_HANG_TIME (10 * SECOND)
#define FIRST_HANG_TIME (30 * SECOND)
#define MIN_HUNG_CALLS 3
/* Apps that give up and try again leave gaps in a silence. A longer gap ends it. */
#define LONGEST_GAP (10 * SECOND)
/* A connection that is opened this long after a close does not replace it. */
#define REOPEN_TIME MINUTE

void unfinished_add(struct unfinished *sum, struct unfinished more)
{
    sum->count += more.count;
    sum->total += more.total;
    sum->longest = MAX(sum->longest, more.longest);
}

struct census {
    duration_t patience;
    struct unfinished waiting, answering;
    unsigned overdue;    /* of those answering */
    duration_t shortest; /* of the calls that hold a connection; 0 if one is not answering */
};

static void count_call(const struct call_view *call, void *context)
{
    struct census *census = context;
    struct unfinished one = {1, call->elapsed, call->elapsed};
    if (call->phase == PHASE_WAITING)
        unfinished_add(&census->waiting, one);
    else
        census->shortest = call->phase == PHASE_AWAITING ? MIN(census->shortest, call->elapsed) : 0;
    if (call->phase == PHASE_AWAITING) {
        unfinished_add(&census->answering, one);
        census->overdue += call->elapsed >= census->patience;
    }
}

/* Returns whether this look found calls that the upstream has not answered. */
static bool follow_silence(struct symptoms *symptoms, mono_t now)
{
    const struct tally *news = &symptoms->news;
    bool spoke = news->answers + news->tunnels > 0 || news->failures > news->timeouts;
    bool connecting = symptoms->waiting.count > symptoms->pool.gauges.pending;
    uint64_t given_up = spoke ? 0 : MAX(news->attempts, news->timeouts);
    bool unanswered = symptoms->answering.count > 0 || connecting || given_up > 0;

    if (spoke || now - symptoms->last_unanswered > LONGEST_GAP)
        symptoms->unanswered = symptoms->given_up = 0;
    symptoms->given_up += given_up;
    if (symptoms->unanswered > 0) {
        symptoms->unanswered += news->requests;
    } else if (unanswered) {
        duration_t oldest = MAX(symptoms->answering.longest, symptoms->waiting.longest);
        symptoms->silent_since = now - (spoke ? 0 : MIN(oldest, (duration_t)news->time));
        symptoms->unanswered = symptoms->answering.count + symptoms->waiting.count + given_up;
    }
    if (unanswered)
        symptoms->last_unanswered = now;
    symptoms->silence =
        symptoms->unanswered > 0 ? symptoms->last_unanswered - symptoms->silent_since : 0;
    return unanswered;
}

static duration_t hang_time(const struct symptoms *symptoms, const struct habits *habits)
{
    /* A handshake is no work for the upstream, so being slow does not explain a silent one. */
    if (symptoms->given_up > 0 || symptoms->answering.count == 0)
        return HANG_TIME;
    return habits->has_answered ? COSTLESS_HANG_TIME : FIRST_HANG_TIME;
}

static void find_hang(struct symptoms *symptoms, struct habits *habits, mono_t now)
{
    struct tally *news = &symptoms->news;
    if (news->answers > 0 && news->attempts == news->answers)
        habits->response_time =
            MAX(mean_time(news->attempt_time, news->attempts), habits->response_time * 3 / 4);
    habits->has_answered = habits->has_answered || news->answers > 0;
    duration_t slow = 2 * habits->response_time;

    struct census census = {.patience = MAX(HANG_TIME, slow), .shortest = NEVER};
    route_each_call(symptoms->route, count_call, &census);
    symptoms->waiting = census.waiting;
    symptoms->answering = census.answering;

    bool unanswered = follow_silence(symptoms, now);
    symptoms->hanging = unanswered && symptoms->silence >= MAX(hang_time(symptoms, habits), slow) &&
                        symptoms->unanswered >= MIN_HUNG_CALLS;
    /* `silence` starts only at the look after the last answer. The calls' own ages are exact. */
    duration_t all_unanswered_for = census.answering.count > 0 ? census.shortest : 0;
    symptoms->stalled = MAX(symptoms->silence, all_unanswered_for) >= MAX(STALL_TIME, slow) ||
                        (census.overdue > 0 && 2 * census.overdue >= symptoms->pool.gauges.leased);
    news->hung_time = symptoms->hanging ? news->time : 0;

    bool blocked = symptoms->pool.gauges.pending > 0 && news->leases == 0;
    symptoms->none_freed_for = blocked ? symptoms->none_freed_for + (duration_t)news->time : 0;
    symptoms->stuck = symptoms->none_freed_for >= census.patience;
}

static void follow_queue(struct held_back *queue, uint64_t joined, unsigned pending, bool refusing,
                         unsigned limit)
{
    bool holds = joined > 0 || pending > 0 || refusing;
    *queue =
        (struct held_back){joined, queue->pending + joined, pending, holds ? limit : queue->limit};
}

static void follow_queues(struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    const struct tally *news = &symptoms->news;
    const struct pool_gauges *gauges = &symptoms->pool.gauges;
    unsigned max_per_route = route_settings(route)->pool.max_per_route;
    follow_queue(&symptoms->at_route_max, news->queued_at_route_max,
                 gauges->leased >= max_per_route ? gauges->pending : 0, news->rejected > 0,
                 max_per_route);
    follow_queue(&symptoms->at_total_max, news->queued_at_total_max,
                 symptoms->pool.held_back ? gauges->pending : 0, news->rejected > 0,
                 route->upstreams->config->limits.max_total);
}

/* An eviction frees a place for a dial, so the limit that caused it is still reached. */
static enum crowding find_crowding(const struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    const struct pool *pool = &route->upstreams->pool;
    if (pool_is_full(pool) || pool->peaks.leased + pool->peaks.available >= pool->max_total)
        return CROWDED_BY_TOTAL;
    return symptoms->peaks.leased + symptoms->peaks.available >=
                   route_settings(route)->pool.max_per_route
               ? CROWDED_BY_ROUTE
               : CROWDED_OTHERWISE;
}

/* Some closes are asked for, and some belong to another finding. */
static bool is_waste(enum close_reason reason)
{
    return reason != CLOSE_DRAINED && reason != CLOSE_UPGRADED && reason != CLOSE_DNS_CHANGED &&
           reason != CLOSE_TIMEOUT && reason != CLOSE_EJECTED;
}

static void count_waste(struct symptoms *symptoms, mono_t now)
{
    if (now - symptoms->last_wasted > REOPEN_TIME)
        symptoms->wasted = 0;
    uint64_t most = 0;
    for (enum close_reason reason = CLOSE_NONE + 1; reason < CLOSE_REASONS; reason++) {
        uint64_t closed = is_waste(reason) ? symptoms->news.closed[reason] : 0;
        symptoms->wasted += closed;
        if (closed > most) {
            most = closed;
            symptoms->usual_close = reason;
            symptoms->last_wasted = now;
        }
    }
}

/* A pool that grows for a burst is healthy; one that reopens what was closed is not. */
static void count_reopened(struct symptoms *symptoms, struct habits *habits)
{
    symptoms->growth += minus(symptoms->peaks.leased, habits->most_leased);
    habits->most_leased = MAX(habits->most_leased, symptoms->peaks.leased);

    uint64_t cold = minus(symptoms->news.answers, symptoms->news.reused);
    uint64_t grown = MIN(cold, symptoms->growth);
    symptoms->growth -= grown;
    bool forbidden = symptoms->usual_close == CLOSE_CONNECTION_CLOSE;
    symptoms->reopened = MIN(forbidden ? cold : cold - grown, symptoms->wasted);
    symptoms->wasted -= symptoms->reopened;
}

void symptoms_update(struct symptoms *symptoms, struct route *route, const struct tally *news,
                     struct habits *habits, mono_t now)
{
    symptoms->route = route;
    symptoms->news = *news;
    symptoms->pool = route_snapshot(route);
    symptoms->peaks = pool_route_take_peaks(&route->pool);
    find_hang(symptoms, habits, now);
    follow_queues(symptoms);
    if (news->closed[CLOSE_EVICTED] > 0)
        symptoms->crowding = find_crowding(symptoms);
    count_waste(symptoms, now);
    count_reopened(symptoms, habits);
}
