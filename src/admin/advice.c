#include "admin/advice.h"

#include <math.h>
#include <stdio.h>

#include "config/quantity.h"

/* A pool should hold this many times the connections that it needs on average. */
#define HEADROOM 2

struct duration_text {
    char text[QUANTITY_TEXT_SIZE];
};

/* Rounded, in the config file's form. */
static struct duration_text brief(duration_t duration)
{
    duration_t step = duration < SECOND ? MILLISECOND : SECOND;
    struct duration_text result;
    if (duration >= SECOND && duration < 10 * SECOND)
        snprintf(result.text, sizeof(result.text), "%.2gs", to_seconds(duration));
    else
        duration_format(duration < NEVER ? MAX((duration + step / 2) / step, 1) * step : NEVER,
                        result.text);
    return result;
}

static duration_t mean(uint32_t milliseconds, uint32_t count)
{
    return milliseconds * MILLISECOND / MAX(count, 1);
}

/* Starts the YAML with the route's rule: the one that it has, or one to add. */
static void begin_rule(struct buf *advice, const struct route *route)
{
    char match[ENDPOINT_TEXT_SIZE];
    struct endpoint asked = route_asked(route);
    bool has_rule = route->rule->match_count > 0;
    endpoint_format(has_rule ? route->rule->matches : &asked, "", match);
    buf_printf(advice, "\n\nupstreams:\n  - match: \"%s\"%s\n", match,
               has_rule ? "  # your existing rule" : "");
}

static void advise(struct words *words, const struct route *route, const char *prose,
                   const char *setting)
{
    buf_printf(&words->advice, "%s", prose);
    begin_rule(&words->advice, route);
    buf_printf(&words->advice, "    %s", setting);
}

/* upstream_failing */

static void advise_on_timeout(struct words *words, const struct route *route, const char *key,
                              duration_t timeout)
{
    advise(words, route,
           "The upstream is down, overloaded or behind a firewall that drops packets. If it is "
           "only slow, give it longer:",
           key);
    buf_printf(&words->advice, ": %s", brief(MIN(2 * timeout, NEVER)).text);
}

static void advise_on_failure(struct words *words, const struct route *route)
{
    const struct route_settings *settings = route_settings(route);
    switch (route->last_failure.type) {
    case ERROR_DNS_ERROR:
    case ERROR_DNS_TIMEOUT:
        buf_printf(&words->advice,
                   "Check the name and the resolver, or give the address yourself:\n\n"
                   "dns:\n  hosts:\n    \"%s\": ADDRESS",
                   route->destination.endpoint.host);
        break;
    case ERROR_TLS_CERTIFICATE_ERROR:
        advise(
            words, route,
            "Check the upstream's certificate for its name and dates. If a private CA signed it, "
            "trust that CA:",
            "tls:\n      ca_file: /path/to/ca.pem");
        break;
    case ERROR_TLS_ALERT_RECEIVED:
    case ERROR_TLS_PROTOCOL_ERROR:
        advise(words, route,
               "Check that this port speaks TLS. If it wants a client certificate, give it one:",
               "tls:\n      cert_file: /path/to/client.pem\n      key_file: /path/to/client.key");
        break;
    case ERROR_CONNECTION_TIMEOUT:
        advise_on_timeout(words, route, "connect_timeout", settings->connect_timeout);
        break;
    case ERROR_CONNECTION_READ_TIMEOUT:
    case ERROR_CONNECTION_WRITE_TIMEOUT:
    case ERROR_HTTP_RESPONSE_TIMEOUT:
        advise_on_timeout(words, route, "response_timeout", settings->response_timeout);
        break;
    case ERROR_CONNECTION_REFUSED:
    case ERROR_DESTINATION_IP_UNROUTABLE:
        advise(words, route,
               "Check that the upstream is running, and that this host can reach it. If it has "
               "moved, dial it where it is now:",
               "connect_to: HOST:PORT");
        break;
    default:
        advise(words, route, "Log the heads as they are sent and received, to see what goes wrong:",
               "wire_log: true");
    }
}

static void describe_failing(struct words *words, const struct symptoms *symptoms)
{
    const struct tally *latest = &symptoms->recent.latest;
    const struct failure *failure = &symptoms->route->last_failure;
    if (latest->failures > 0)
        buf_printf(&words->evidence, "%u of the last %u requests failed.", latest->failures,
                   MAX(latest->requests + latest->tunnels, latest->failures));
    else
        buf_printf(&words->evidence, "%u attempts to connect failed.", latest->failed_dials);
    if (failure->type != ERROR_NONE) {
        buf_printf(&words->evidence, " The latest error is %s: ", error_type_name(failure->type));
        log_append_escaped(&words->evidence, slice_of(failure->cause));
    }
    advise_on_failure(words, symptoms->route);
}

/* total_saturated and route_saturated */

static void describe_queue(struct buf *evidence, const struct symptoms *symptoms, uint32_t queued)
{
    const struct tally *minute = &symptoms->recent.minute;
    buf_printf(evidence, " In the last minute %u of %u requests queued", queued, minute->requests);
    if (queued > 0 && minute->wait_ms > 0)
        buf_printf(evidence, ", for %s on average", brief(mean(minute->wait_ms, queued)).text);
    if (minute->rejected > 0)
        buf_printf(evidence, ", and %u got 503", minute->rejected);
    buf_printf(evidence, "; %u pending now.", symptoms->gauges.pending);
}

static void describe_total_saturated(struct words *words, const struct symptoms *symptoms)
{
    const struct upstreams *upstreams = symptoms->route->upstreams;
    const struct route *largest = symptoms->route;
    FOR_EACH_ROUTE (route, upstreams) {
        if (route_snapshot(route).size > route_snapshot(largest).size)
            largest = route;
    }
    unsigned max = upstreams->config->limits.max_total;
    buf_printf(&words->evidence, "Held back by max_total (%u), of which %s holds %u.", max,
               largest->name, route_snapshot(largest).size);
    describe_queue(&words->evidence, symptoms, symptoms->recent.minute.queued_at_total_max);
    buf_printf(&words->advice,
               "Raise max_total, or lower max_per_route for the route that holds the most:\n\n"
               "limits:\n  max_total: %.0f",
               fmax((double)max * HEADROOM, max + upstreams_gauges(upstreams).pending));
}

/* A burst too short for the rate to show still makes requests wait longer than they hold. */
static double pool_size_needed(const struct symptoms *symptoms, double average)
{
    const struct tally *minute = &symptoms->recent.minute;
    double max = route_settings(symptoms->route)->pool.max_per_route;
    double burst = minute->lease_ms ? max * (1 + (double)minute->wait_ms / minute->lease_ms) : 0;
    burst = fmin(burst, max + minute->queued_at_route_max);
    double now = symptoms->gauges.leased + symptoms->gauges.pending;
    return ceil(fmax(fmax(HEADROOM * average, 1.5 * max), fmax(burst, now)));
}

static void describe_route_saturated(struct words *words, const struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    const struct tally *minute = &symptoms->recent.minute;
    double rate = symptoms->recent.peak_rate;
    duration_t hold = mean(minute->lease_ms, minute->leases);
    buf_printf(&words->evidence, "Held back by max_per_route (%u).",
               route_settings(route)->pool.max_per_route);
    describe_queue(&words->evidence, symptoms, minute->queued_at_route_max);
    if (minute->leases > 0)
        buf_printf(&words->evidence,
                   " At the peak, %.1f requests a second each held a connection for %s.", rate,
                   brief(hold).text);

    double size = pool_size_needed(symptoms, rate * to_seconds(hold));
    advise(words, route,
           "If the upstream can take more at once, raise max_per_route to fit:", "max_per_route: ");
    buf_printf(&words->advice, "%.0f", size);
    if (size > route->upstreams->config->limits.max_total)
        buf_printf(&words->advice, "\nlimits:\n  max_total: %.0f", size * HEADROOM);
}

/* long_leases */

static void describe_long_leases(struct words *words, const struct symptoms *symptoms)
{
    const struct long_leases *leases = &symptoms->long_leases;
    char holder[ADDRESS_TEXT_SIZE];
    buf_printf(&words->evidence,
               "%u of %u leased connections held for over %s. The longest, for %s, is held by "
               "client %s.",
               leases->count, symptoms->gauges.leased, brief(leases->threshold).text,
               brief(leases->longest).text, address_format(&leases->holder, holder));
    advise(
        words, symptoms->route,
        "The upstream is slow to answer, or that client is slow to read; /connections lists each "
        "holder. If these calls are meant to last, raise lease_timeout and max_per_route. "
        "Otherwise end them sooner:",
        "response_timeout: ");
    struct duration_text limit = brief(MAX(leases->threshold, 30 * SECOND));
    buf_printf(&words->advice, "%s\nlimits:\n  client_stall_timeout: %s", limit.text, limit.text);
}

/* stale_connections */

static void describe_stale(struct words *words, const struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    const struct tally *minute = &symptoms->recent.minute;
    uint32_t replayed = MIN(minute->retries, minute->stale);
    buf_printf(&words->evidence,
               "In the last minute %u reused connections were closed or reset just as a request "
               "went out: %u requests were replayed, and %u failed.",
               minute->stale, replayed, minute->stale - replayed);
    duration_t learned = route_snapshot(route).learned_idle_timeout;
    if (learned < NEVER)
        buf_printf(&words->evidence, " The upstream hangs up after %s idle.", brief(learned).text);

    buf_printf(&words->advice,
               "Retire connections before the upstream does, and test those that have been idle. "
               "`keepwarm probe %s` measures its timeout.",
               route->name);
    begin_rule(&words->advice, route);
    duration_t idle = learned < NEVER
                          ? learned * 3 / 4
                          : MIN(route_settings(route)->pool.idle_timeout / 2, 4 * SECOND);
    buf_printf(&words->advice, "    idle_timeout: %s", brief(idle).text);
    if (!route_settings(route)->pool.learn_idle_timeout)
        buf_printf(&words->advice, "\n    learn_idle_timeout: true");
    if (!route_settings(route)->validate_request)
        buf_printf(&words->advice, "\n    validate_request: HEAD /");
}

/* no_reuse and handshake_churn */

#define SEE_THE_HEADS "wire_log: true"

static const struct {
    const char *who;
    const char *prose;
    const char *setting;
} closers[CLOSE_REASONS] = {
    [CLOSE_TTL] = {"by keepwarm, at the age that ttl allows",
                   "Let connections live longer:", "ttl: "},
    [CLOSE_IDLE] = {"by keepwarm, after idle_timeout",
                    "Keep idle connections for longer than the gaps between requests, or keep one "
                    "warm:",
                    "min_idle: 1\n    idle_timeout: "},
    [CLOSE_MAX_REQUESTS] = {"by keepwarm, after max_requests",
                            "Let a connection serve more requests:", "max_requests: off"},
    [CLOSE_EVICTED] = {.who = "by keepwarm, to stay within max_total"},
    [CLOSE_KEEP_ALIVE_HINT] = {"because of the upstream's Keep-Alive header",
                               "Raise the upstream's keep-alive timeout and request limit. Failing "
                               "that, have the next connection opened ahead of need:",
                               "min_idle: 1"},
    [CLOSE_LEARNED_IDLE] = {"just before the upstream's idle timeout",
                            "Raise the upstream's keep-alive timeout. Failing that, have the next "
                            "connection opened ahead of need:",
                            "min_idle: 1"},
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
                                 "tcp_keepalive: 10s"},
    [CLOSE_CLIENT_ABORTED] = {"because the client left before the end of the response",
                              "Have the app read whole responses, or raise its timeout. To see "
                              "which calls it abandons, log the heads:",
                              SEE_THE_HEADS},
    [CLOSE_ERROR] = {"after a protocol error or stray bytes from the upstream",
                     "Log the heads as they are sent and received, to see what goes wrong:",
                     SEE_THE_HEADS},
};

static void advise_on_closes(struct words *words, const struct route *route,
                             enum close_reason reason)
{
    const struct pool_limits *limits = &route_settings(route)->pool;
    if (reason == CLOSE_EVICTED) {
        buf_printf(&words->advice,
                   "Routes are taking each other's slots. Make room for them all:\n\n"
                   "limits:\n  max_total: %.0f",
                   (double)route->upstreams->config->limits.max_total * HEADROOM);
        return;
    }
    advise(words, route, closers[reason].prose, closers[reason].setting);
    if (reason == CLOSE_TTL)
        buf_printf(&words->advice, "%s", brief(MAX(4 * limits->ttl, 10 * MINUTE)).text);
    if (reason == CLOSE_IDLE)
        buf_printf(&words->advice, "%s", brief(MAX(4 * limits->idle_timeout, 55 * SECOND)).text);
}

static void describe_poor_reuse(struct words *words, const struct symptoms *symptoms)
{
    const struct tally *latest = &symptoms->recent.latest;
    enum close_reason reason = symptoms->usual_close;
    buf_printf(&words->evidence,
               "The last %u requests opened %u connections and reused %u. %u were closed %s [%s].",
               latest->requests, latest->opened, latest->reused, latest->closed[reason],
               closers[reason].who, close_reason_name(reason));
    advise_on_closes(words, symptoms->route, reason);
}

/* unpooled_tunnels */

static void describe_tunnels(struct words *words, const struct symptoms *symptoms)
{
    const struct recent *recent = &symptoms->recent;
    const char *host = symptoms->route->destination.endpoint.host;
    buf_printf(&words->evidence,
               "%u recent CONNECT tunnels went past the pool, each with a handshake of its own.",
               MAX(recent->minute.tunnels, recent->latest.tunnels));
    buf_printf(&words->advice,
               "Have the app call http:// under a rule with `scheme: https`. If it can't be "
               "changed, make a CA with `keepwarm ca init --dir DIR %s`, have the app trust it, "
               "and intercept:",
               host);
    begin_rule(&words->advice, symptoms->route);
    buf_printf(&words->advice, "    intercept: true");
}

/* no_traffic */

void describe_no_traffic(struct words *words, const struct overview *overview)
{
    const struct proxy_counters *proxy = overview->proxy;
    const struct listen_list *listen = &overview->upstreams->config->listen;
    uint64_t refused = 0;
    for (enum error_type type = 0; type < ERROR_TYPES; type++)
        refused += proxy->errors[type];
    buf_printf(&words->evidence, "No request has reached a route in the %s since the start.",
               brief(MAX(overview->uptime / SECOND, 1) * SECOND).text);
    if (refused > 0)
        buf_printf(&words->evidence, " %ju were refused; the log says why.", (uintmax_t)refused);

    buf_printf(
        &words->advice,
        "Many clients ignore http_proxy in silence. Run the app with `keepwarm exec -- "
        "COMMAND`, or give it what `keepwarm env` prints. The proxy listens here:\n\nlisten:");
    for (size_t i = 0; i < listen->count; i++) {
        char address[LISTEN_TEXT_SIZE];
        buf_printf(&words->advice, "\n  - \"");
        log_append_escaped(&words->advice,
                           slice_of(listen_address_format(&listen->addresses[i], address)));
        buf_printf(&words->advice, "\"");
    }
}

static const struct {
    const char *name;
    void (*describe)(struct words *, const struct symptoms *);
} findings[FINDING_CODES] = {
    [FINDING_UPSTREAM_FAILING] = {"upstream_failing", describe_failing},
    [FINDING_TOTAL_SATURATED] = {"total_saturated", describe_total_saturated},
    [FINDING_ROUTE_SATURATED] = {"route_saturated", describe_route_saturated},
    [FINDING_LONG_LEASES] = {"long_leases", describe_long_leases},
    [FINDING_STALE_CONNECTIONS] = {"stale_connections", describe_stale},
    [FINDING_NO_REUSE] = {"no_reuse", describe_poor_reuse},
    [FINDING_HANDSHAKE_CHURN] = {"handshake_churn", describe_poor_reuse},
    [FINDING_UNPOOLED_TUNNELS] = {"unpooled_tunnels", describe_tunnels},
    [FINDING_NO_TRAFFIC] = {"no_traffic", NULL},
};

const char *finding_name(enum finding_code code)
{
    return findings[code].name;
}

void describe_finding(struct words *words, enum finding_code code, const struct symptoms *symptoms)
{
    findings[code].describe(words, symptoms);
}
