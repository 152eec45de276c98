#include "upstream/route.h"

#include <assert.h>

/* A slower first byte is the upstream's own work, and not the way there. */
#define LONGEST_ASSUMED_ROUND_TRIP (500 * MILLISECOND)

struct route_key {
    const struct rule *rule;
    uint16_t port;
    bool https, absolute;
    char host[MAX_HOST_LEN + 1];
};

/* Returns how much of the key counts. */
static size_t make_key(struct route_key *key, const struct rule *rule,
                       const struct destination *destination)
{
    size_t len = strlen(destination->endpoint.host);
    key->rule = rule;
    key->port = destination->endpoint.port;
    key->https = destination->https;
    key->absolute = destination->endpoint.absolute;
    memcpy(key->host, destination->endpoint.host, len + 1);
    return offsetof(struct route_key, host) + len;
}

static struct route *route_find(const struct upstreams *upstreams, const struct rule *rule,
                                const struct destination *destination)
{
    struct route_key key;
    size_t len = make_key(&key, rule, destination);
    struct route *route;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `len` bytes are set */
    HASH_FIND(hh, upstreams->routes, &key, len, route);
    return route;
}

bool route_exists_under(const struct route *route, const struct rule *rule)
{
    return route_find(route->upstreams, rule, &route->destination) != NULL;
}

void route_insert(struct route *route, const struct rule *rule)
{
    struct route_key key;
    size_t len = make_key(&key, rule, &route->destination);
    route->key = memcpy(xrealloc(route->key, len), &key, len);
    HASH_ADD_KEYPTR(hh, route->upstreams->routes, route->key, len, route);
    if (rule == route->rule)
        return;
    config_unref(route->config);
    route->config = config_ref(route->upstreams->config);
    route->rule = rule;
}

struct endpoint route_asked(const struct route *route)
{
    struct endpoint asked = route->destination.endpoint;
    asked.port = route->asked_port;
    return asked;
}

bool route_may_use_http2(const struct route *route)
{
    enum http_version version = route_settings(route)->http_version;
    return version == HTTP_VERSION_2 ||
           (version != HTTP_VERSION_1_1 && route->destination.https && !route->requires_http1);
}

enum http_kind route_kind_for(const struct route *route, bool app_uses_http2)
{
    bool is_wanted = app_uses_http2 || route_settings(route)->http_version != HTTP_VERSION_MIRROR;
    return is_wanted && route_may_use_http2(route) ? KIND_HTTP2 : KIND_HTTP1;
}

enum http2_offer route_http2_offer(const struct route *route)
{
    if (!route_may_use_http2(route))
        return OFFER_NONE;
    if (route->offers_http2 || route_settings(route)->http_version == HTTP_VERSION_2)
        return OFFER_HTTP2;
    /* Dials for HTTP/1.1 would never show that the upstream has begun to offer it. */
    bool is_recent = route->offer_seen_at &&
                     route->upstreams->io->loop->now - route->offer_seen_at < UNUSED_LIFETIME;
    return is_recent ? OFFER_NONE : OFFER_UNKNOWN;
}

void route_reset_backends(struct route *route)
{
    struct backends *previous = route->backends;
    route->backends = backends_new(route->upstreams->resolver, route->rule, &route->destination);
    backends_unref(previous);
    route->offer_seen_at = 0;
    route->offers_http2 = route->requires_http1 = route->sends_stray_bodies = false;
    route->handshake = (struct handshake_report){0};
    pool_route_forget_upstream(&route->pool);
}

void route_apply_limits(struct route *route)
{
    struct pool_limits limits = route_settings(route)->pool;
    limits.has_validate_request = route_settings(route)->validate_request != NULL;
    pool_route_set_limits(&route->upstreams->pool, &route->pool, &limits);
}

void route_keep_warm(struct route *route, bool warm)
{
    unsigned kinds = route->has_http2_apps ? route_kind_for(route, true) : 0;
    if (route->has_http1_apps || !kinds)
        kinds |= route_kind_for(route, false);
    pool_route_keep_warm(&route->upstreams->pool, &route->pool, warm && !route->upstreams->draining,
                         kinds);
}

static struct route *route_new(struct upstreams *upstreams, const struct rule *rule,
                               const struct destination *destination)
{
    struct route *route = xcalloc(1, sizeof(*route));
    route->id = ++upstreams->last_route_id;
    const char *name = endpoint_format(&destination->endpoint, scheme_prefix(destination->https),
                                       (char[ENDPOINT_TEXT_SIZE]){0});
    route->name = xstrdup(name);
    route->destination = *destination;
    route->upstreams = upstreams;
    route->fastest_response = NEVER;
    TAILQ_INIT(&route->calls);
    pool_route_init(&route->pool, &rule->settings.pool);
    route_insert(route, rule);
    route_apply_limits(route);
    route_reset_backends(route);
    return route;
}

static void leave_unused(struct route *route)
{
    if (!route->unused_link.tqe_prev)
        return;
    TAILQ_REMOVE(&route->upstreams->unused, route, unused_link);
    route->unused_link.tqe_prev = NULL;
    route->upstreams->unused_count--;
}

static void route_free(struct route *route)
{
    struct upstreams *upstreams = route->upstreams;
    counters_add(&upstreams->forgotten, &route->counters);
    leave_unused(route);
    HASH_DEL(upstreams->routes, route);
    pool_route_destroy(&upstreams->pool, &route->pool);
    backends_unref(route->backends);
    free(route->lost_rule);
    config_unref(route->config);
    free(route->key);
    free(route->name);
    free(route);
}

struct route *route_acquire(struct upstreams *upstreams, const struct rule *rule, bool https,
                            const struct endpoint *asked)
{
    struct destination destination;
    rule_destination(rule, https, asked, &destination);
    /* A trailing dot makes another route only where it could lead to other addresses. */
    if (destination.endpoint.absolute && !rule->settings.parent)
        destination.endpoint.absolute =
            resolver_would_search(upstreams->resolver, destination.endpoint.host);
    struct route *route = route_find(upstreams, rule, &destination);
    if (!route)
        route = route_new(upstreams, rule, &destination);
    route->abandoned = false;
    route->asked_https = https;
    route->asked_port = asked->port;
    route->last_used = upstreams->io->loop->now;
    route_hold(route);
    return route;
}

void route_hold(struct route *route)
{
    if (route->holders++ == 0)
        leave_unused(route);
}

void route_release(struct route *route)
{
    struct upstreams *upstreams = route->upstreams;
    assert(route->holders > 0);
    if (--route->holders > 0)
        return;
    TAILQ_INSERT_TAIL(&upstreams->unused, route, unused_link);
    upstreams->unused_count++;
    task_wake(&upstreams->task);
}

mono_t routes_forget_unused(struct upstreams *upstreams)
{
    for (struct route *next, *oldest = TAILQ_FIRST(&upstreams->unused); oldest; oldest = next) {
        mono_t due = oldest->last_used + UNUSED_LIFETIME;
        bool has_room = upstreams->unused_count <= MAX_UNUSED_ROUTES;
        if (has_room && upstreams->io->loop->now < due)
            return due;
        next = TAILQ_NEXT(oldest, unused_link);
        /* To learn of its stray bytes again might cost somebody a wrong answer. */
        if (!has_room || !oldest->strays_since)
            route_free(oldest);
    }
    return NEVER;
}

void routes_free(struct upstreams *upstreams)
{
    for (struct route *next, *route = upstreams->routes; route; route = next) {
        next = route->hh.next;
        route_free(route);
    }
}

struct pool_snapshot route_snapshot(const struct route *route)
{
    return pool_route_snapshot(&route->pool);
}

void route_note_response(struct route *route, unsigned status, duration_t elapsed)
{
    if (status >= 200)
        route->counters.responses[MIN(status / 100, 5) - 2]++;
    route->counters.rate_limited += status == 429;
    if (status >= 500)
        route->last_5xx = status;
    histogram_record(&route->counters.response, elapsed);
    route->fastest_response =
        MIN(elapsed, route->fastest_response + route->fastest_response / 64 + 1);
    pool_route_set_round_trip(
        &route->pool,
        MAX(route->tcp_round_trip, MIN(route->fastest_response, LONGEST_ASSUMED_ROUND_TRIP)));
    route_keep_warm(route, !route->abandoned);
}

void route_note_backend_failure(struct route *route, struct backend *backend,
                                const struct failure *failure)
{
    struct upstreams *upstreams = route->upstreams;
    unsigned eject_after = route_settings(route)->eject_after;
    backend->last_failure = *failure;
    /* Nothing listens there, so more tries would show nothing new. */
    if (failure->type == ERROR_CONNECTION_REFUSED && eject_after != UNLIMITED)
        eject_after = 1;
    if (!backend_note_failure(backend, upstreams->io->loop->now, eject_after))
        return;
    route->counters.ejections++;
    log_at(upstreams->io->log, LEVEL_WARN,
           "%s: %s keeps failing, and is left out for %.0f s (eject_after)", route->name,
           address_format(&backend->address, (char[ADDRESS_TEXT_SIZE]){0}),
           to_seconds(BACKEND_PAUSE));
    struct backend_use *use;
    LIST_FOREACH (use, &backend->connections, link)
        pool_conn_retire(&upstreams->pool, use->conn, CLOSE_EJECTED);
}

void route_note_backend_success(struct route *route, struct backend *backend)
{
    if (backend->ejected)
        log_info(route->upstreams->io->log, "%s: %s is in use again", route->name,
                 address_format(&backend->address, (char[ADDRESS_TEXT_SIZE]){0}));
    backend->ejected = false;
    backend->failures = 0;
    backend->left_out_until = 0;
}

void route_note_failure(struct route *route, const struct failure *failure)
{
    route->counters.errors[failure->type]++;
    route->last_failure = *failure;
    log_warn(route->upstreams->io->log, "%s: %s: %s", route->name, error_type_name(failure->type),
             failure->cause);
}

bool upstreams_shed_idle(struct upstreams *upstreams)
{
    return io_shed_descriptors(upstreams->io) || pool_evict_idle(&upstreams->pool);
}

void counters_add(struct counters *sum, const struct counters *counters)
{
    uint64_t *into = (uint64_t *)sum;
    const uint64_t *from = (const uint64_t *)counters;
    for (size_t i = 0; i < sizeof(*sum) / sizeof(*into); i++)
        into[i] += from[i];
}
