/* Findings about handshakes that the pool should have saved. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"

#define MIN_REOPENED 3

/* stale_connections */

static uint64_t lost_to_stale(const struct tally *tally)
{
    return minus(tally->stale, tally->retries);
}

/* A request that could not be replayed counts twice, and so is a finding by itself. */
static struct signs observe_stale(const struct facts *facts)
{
    return (struct signs){facts->news->stale + lost_to_stale(facts->news), facts->news->answers};
}

static void describe_stale(struct buf *out, const struct record *record)
{
    const struct tally *counted = &record->counted;
    uint64_t lost = lost_to_stale(counted);
    buf_printf(out,
               "%ju reused connection%s turned out dead as a request went out: %ju requests were "
               "replayed, and %ju failed.",
               COUNTED(counted->stale), (uintmax_t)(counted->stale - lost), (uintmax_t)lost);
    if (record->path_forgets)
        buf_printf(out, " The network was down, or something on the way had forgotten an idle "
                        "connection.");
    else if (record->learned_idle_timeout < NEVER)
        buf_printf(out, " The upstream last hung up after %s idle.",
                   brief(record->learned_idle_timeout).text);
}

static void advise_stale(struct buf *out, const struct facts *facts)
{
    const struct record *record = facts->record;
    const struct route_settings *settings = route_settings(facts->route);
    /* Such a request takes only an idle age that is known to be safe, so age is not the cause. */
    if (lost_to_stale(&record->counted) > 0 && record->limits.learn_idle_timeout &&
        !record->path_forgets) {
        buf_printf(out, "A write probably crossed a reload of the upstream, and HTTP/1.1 can't "
                        "tell whether it ran. HTTP/2 can, so set `http_version: auto` if the "
                        "upstream offers it. Or give each request a connection opened in advance:");
        advise_settings(out, facts->route, "max_requests: 1\nmin_idle: 4");
        return;
    }
    duration_t learned = record->learned_idle_timeout;
    duration_t idle =
        learned < NEVER ? learned * 3 / 4 : MIN(record->limits.idle_timeout / 2, 4 * SECOND);
    if (record->path_forgets)
        buf_printf(out, "If the network was down, change nothing. The rest is for a fault that "
                        "keeps coming back. ");
    buf_printf(out,
               "Retire connections before the upstream does, and test those that have been idle. "
               "`keepwarm probe %s` measures its timeout.",
               facts->route->name);
    advise_settings(out, facts->route, "idle_timeout: %s%s%s", brief(idle).text,
                    settings->pool.learn_idle_timeout ? "" : "\nlearn_idle_timeout: true",
                    settings->validate_request ? "" : "\nvalidate_request: HEAD /");
}

const struct finding_kind stale_connections = {
    .code = "stale_connections",
    .title = "Reused connections turn out dead",
    .threshold = {.count = 2},
    .observe = observe_stale,
    .describe = describe_stale,
    .advise = advise_stale,
};

/* no_reuse and handshake_churn */

#define SEE_THE_HEADS "wire_log: true"

static const struct close_words {
    const char *who;
    const char *prose;
    const char *setting;
} closers[CLOSE_REASONS] = {
    [CLOSE_TTL] = {"by keepwarm, at the age that ttl allows",
                   "Let connections live longer:", "ttl: "},
    [CLOSE_IDLE] = {"by keepwarm, after idle_timeout",
                    "Keep idle connections for longer than the gaps between requests, or keep one "
                    "warm:",
                    "min_idle: 1\nidle_timeout: "},
    [CLOSE_MAX_REQUESTS] = {"by keepwarm, after max_requests",
                            "Let a connection serve more requests:", "max_requests: off"},
    [CLOSE_EVICTED] = {.who = "by keepwarm, to make room"},
    [CLOSE_KEEP_ALIVE_HINT] = {"because of the upstream's Keep-Alive header",
                               "Raise the upstream's keep-alive timeout and request limit. Failing "
                               "that, have the next connection opened ahead of need:",
                               "min_idle: 1"},
    [CLOSE_LEARNED_IDLE] = {"by keepwarm, as something on the way forgets idle connections",
                            "Keep idle connections alive, or else lower idle_timeout or set "
                            "validate_request:",
                            "tcp_keepalive: "},
    [CLOSE_UPSTREAM_CLOSED] = {"by the upstream, without warning",
                               "Turn on keep-alive at the upstream, or raise its timeout. Failing "
                               "that, have the next connection opened ahead of need:",
                               "min_idle: 1"},
    [CLOSE_CONNECTION_CLOSE] =
        {"by the upstream, with Connection: close or a body of no stated length "
         "(or a login tied them to one client)",
         "Turn on keep-alive at the upstream, or raise its limit on requests per connection. "
         "Failing that, have the next connection opened ahead of need:",
         "min_idle: 1"},
    [CLOSE_GOAWAY] = {"by the upstream, with GOAWAY",
                      "Raise the upstream's limit on requests per connection. Failing that, have "
                      "the next connection opened ahead of need:",
                      "min_idle: 1"},
    [CLOSE_VALIDATION_FAILED] = {"after failing validation",
                                 "Something on the way drops idle connections. Keep them alive, or "
                                 "lower idle_timeout:",
                                 "tcp_keepalive: "},
    [CLOSE_CLIENT_ABORTED] = {"because the client left before the end of the response",
                              "Have the app read whole responses, or raise its timeout. To see "
                              "which calls it abandons, log the heads:",
                              SEE_THE_HEADS},
    [CLOSE_ERROR] = {"after a protocol error or stray bytes from the upstream",
                     "Log the heads as they are sent and received, to see what goes wrong:",
                     SEE_THE_HEADS},
};

/* These close as CLOSE_CONNECTION_CLOSE too, though the upstream would have kept them open. */
static const struct close_words after_refused_body = {
    "by keepwarm, as the upstream had refused a request whose body it may not have read",
    "Find out why these requests get no 2xx status. Failing that, have the next connection opened "
    "ahead of need:",
    "min_idle: 1"};

static const struct close_words *closer_of(enum close_reason reason, const struct tally *counted)
{
    bool mostly_kept = counted->kept > 0 && 2 * counted->kept >= counted->closed[reason];
    return reason == CLOSE_CONNECTION_CLOSE && mostly_kept ? &after_refused_body : &closers[reason];
}

static bool is_by_a_setting(enum close_reason reason)
{
    return reason == CLOSE_TTL || reason == CLOSE_IDLE || reason == CLOSE_MAX_REQUESTS ||
           reason == CLOSE_EVICTED;
}

/* The findings before these close connections too, and say better why. */
static uint64_t reopened(const struct facts *facts)
{
    bool explained = facts->found[FINDING_UPSTREAM_FAILING] || facts->found[FINDING_UPSTREAM_5XX] ||
                     facts->found[FINDING_STRAY_RESPONSE] || facts->found[FINDING_RATE_LIMITED] ||
                     facts->found[FINDING_STALE_CONNECTIONS];
    return explained || !closers[facts->symptoms->usual_close].who ? 0 : facts->symptoms->reopened;
}

static struct signs observe_no_reuse(const struct facts *facts)
{
    const struct tally *news = facts->news;
    bool applies = reopened(facts) > 0 && !is_by_a_setting(facts->symptoms->usual_close);
    return (struct signs){applies ? minus(news->answers, news->reused) : 0, news->answers};
}

static struct signs observe_churn(const struct facts *facts)
{
    return (struct signs){facts->found[FINDING_NO_REUSE] ? 0 : reopened(facts),
                          facts->news->answers};
}

/* The commonest reason that has advice. */
static enum close_reason usual_close(const struct record *record)
{
    const uint64_t *closed = record->counted.closed;
    enum close_reason usual = record->usual_close;
    if (!closers[usual].who)
        usual = CLOSE_ERROR;
    for (enum close_reason reason = CLOSE_NONE + 1; reason < CLOSE_REASONS; reason++) {
        if (closers[reason].who && closed[reason] > closed[usual])
            usual = reason;
    }
    return usual;
}

static void describe_poor_reuse(struct buf *out, const struct record *record)
{
    const struct tally *since = &record->counted;
    enum close_reason reason = usual_close(record);
    buf_printf(out,
               "The last %ju requests opened %ju connections and reused %ju. %ju were closed %s "
               "[%s].",
               (uintmax_t)since->answers, (uintmax_t)minus(since->answers, since->reused),
               (uintmax_t)since->reused, (uintmax_t)since->closed[reason],
               closer_of(reason, since)->who, close_reason_name(reason));
    if (reason == CLOSE_EVICTED && record->crowding == CROWDED_BY_TOTAL)
        buf_printf(out, " The pool had reached max_total (%u).", record->max_total);
    if (reason == CLOSE_EVICTED && record->crowding == CROWDED_BY_ROUTE)
        buf_printf(out, " The route had reached max_per_route (%u).", record->limits.max_per_route);
    if (since->irregular > 0)
        buf_printf(out,
                   " The upstream sent %ju irregular response%s, after which a connection is not "
                   "safe to reuse.",
                   COUNTED(since->irregular));
}

static void advise_on_evictions(struct buf *out, const struct facts *facts)
{
    const struct record *record = facts->record;
    const struct limits *limits = &facts->route->upstreams->config->limits;
    if (record->crowding == CROWDED_BY_TOTAL) {
        buf_printf(out,
                   "Routes are taking each other's slots. Make room for them all:\n\n"
                   "limits:\n  max_total: %.0f",
                   MAX(2.0 * record->max_total, limits->max_total));
    } else if (record->crowding == CROWDED_BY_ROUTE) {
        buf_printf(out, "Requests that need a new connection find the route full. Make room:");
        advise_settings(out, facts->route, "max_per_route: %.0f",
                        2.0 * record->limits.max_per_route);
    } else {
        buf_printf(out, "No limit of the pool was reached. Unless a reload lowered one, the daemon "
                        "is short of file descriptors. Raise that limit, or allow fewer clients:"
                        "\n\nlimits:\n  max_clients: COUNT");
    }
}

/* Well below the shortest pause after which a connection was lost, in whole seconds. */
static duration_t keepalive_for(const struct route *route)
{
    const struct idle_losses *losses = &route->pool.safe_age.losses;
    duration_t seconds = losses->in_a_row > 0 ? losses->shortest / 3 / SECOND : 10;
    return MAX(MIN(seconds, 10), 1) * SECOND;
}

static void advise_poor_reuse(struct buf *out, const struct facts *facts)
{
    const struct route *route = facts->route;
    const struct tally *counted = &facts->record->counted;
    const struct pool_limits *limits = &facts->record->limits;
    enum close_reason reason = usual_close(facts->record);
    if (reason == CLOSE_EVICTED) {
        advise_on_evictions(out, facts);
        return;
    }
    if (counted->irregular > 0 && 2 * counted->irregular >= counted->closed[reason]) {
        buf_printf(out, "Have the upstream send well-formed responses. To see what is wrong with "
                        "them, log the heads:");
        advise_settings(out, route, SEE_THE_HEADS);
        return;
    }
    struct duration_text value = {""};
    if (reason == CLOSE_TTL)
        value = brief(MAX(4 * limits->ttl, 10 * MINUTE));
    if (reason == CLOSE_IDLE)
        value = brief(MAX(4 * limits->idle_timeout, 5 * MINUTE));
    if (reason == CLOSE_LEARNED_IDLE || reason == CLOSE_VALIDATION_FAILED)
        value = brief(keepalive_for(route));
    buf_printf(out, "%s", closer_of(reason, counted)->prose);
    advise_settings(out, route, "%s%s", closer_of(reason, counted)->setting, value.text);
}

const struct finding_kind no_reuse = {
    .code = "no_reuse",
    .title = "Connections are not reused",
    .threshold = {MIN_REOPENED, .percent = 90},
    .observe = observe_no_reuse,
    .describe = describe_poor_reuse,
    .advise = advise_poor_reuse,
};

const struct finding_kind handshake_churn = {
    .code = "handshake_churn",
    .title = "Connections keep being reopened",
    .threshold = {MIN_REOPENED, .percent = 15},
    .observe = observe_churn,
    .describe = describe_poor_reuse,
    .advise = advise_poor_reuse,
};
