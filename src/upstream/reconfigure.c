/* Carries routes over to a new config, with their connections wherever those are still right. */
#include "upstream/upstreams.h"

#include <jansson.h>

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return endpoint_equal(a, b) && a->absolute == b->absolute;
}

static bool same_connect_to(const struct rule *a, const struct rule *b)
{
    bool same = a->connect_to_count == b->connect_to_count;
    for (size_t i = 0; same && i < a->connect_to_count; i++)
        same = same_endpoint(&a->connect_to[i], &b->connect_to[i]);
    return same;
}

static bool same_tls(const struct route_settings *a, const struct route_settings *b)
{
    return same_text(a->tls_server_name, b->tls_server_name) &&
           memcmp(a->tls_context->identity.digest, b->tls_context->identity.digest,
                  sizeof(a->tls_context->identity.digest)) == 0;
}

/* Whether `rule` would open the very connections that the route has. */
static bool same_way(const struct route *route, const struct rule *rule)
{
    const struct route_settings *old = route_settings(route);
    return same_connect_to(route->rule, rule) && parents_are_equal(old, &rule->settings) &&
           old->http_version == rule->settings.http_version &&
           (!route->destination.https || same_tls(old, &rule->settings));
}

static bool same_settings(const struct route *route, const struct rule *rule)
{
    json_t *old = config_explain(route->config, route->rule);
    json_t *new = config_explain(route->upstreams->config, rule);
    bool same = true;
    for (size_t i = 0; i < json_array_size(old); i++)
        same = same && json_equal(json_object_get(json_array_get(old, i), "value"),
                                  json_object_get(json_array_get(new, i), "value"));
    json_decref(old);
    json_decref(new);
    return same;
}

static void adopt(struct route *route, const struct rule *rule)
{
    if (route->strays_since && !same_settings(route, rule))
        route_drain(route);
    bool connections_fit = same_way(route, rule);
    route_insert(route, rule);
    if (!connections_fit) {
        route_drain(route);
        route_reset_backends(route);
    }
    if (rule->settings.eject_after == UNLIMITED) {
        FOR_EACH_BACKEND (backend, route->backends)
            route_note_backend_success(route, backend);
    }
    route_apply_limits(route);
}

static bool leads_to(const struct rule *rule, const struct route *route)
{
    struct endpoint asked = route_asked(route);
    struct destination destination;
    rule_destination(rule, route->asked_https, &asked, &destination);
    return !rule->settings.deny && destination.https == route->destination.https &&
           endpoint_equal(&destination.endpoint, &route->destination.endpoint);
}

static bool is_reached_through(const struct route *route, const struct rule *rule)
{
    struct endpoint asked = route_asked(route);
    return leads_to(rule, route) &&
           (config_leads_to(route->upstreams->config, &asked, rule) ||
            (rule->listen.count > 0 && rule_names_host(rule, route->destination.endpoint.host)));
}

/* A route that nothing uses keeps its rule's name, but not the whole of an old config. */
static void replace_lost_rule(struct route *route)
{
    struct rule *previous = route->lost_rule;
    size_t size = strlen(route->rule->name) + 1;
    struct rule *rule = route->lost_rule = xmalloc(sizeof(*rule) + size);
    *rule = route->upstreams->config->defaults;
    rule->name = memcpy(rule + 1, route->rule->name, size);
    route_insert(route, rule);
    route_reset_backends(route);
    free(previous);
}

/* A route goes with the name of its rule. */
static void move_route(struct route *route)
{
    const struct rule *rule = config_rule_named(route->upstreams->config, route->rule->name);
    bool has_rule = rule && !route_exists_under(route, rule);
    if (has_rule)
        adopt(route, rule);
    else if (route->holders > 0)
        route_insert(route, route->rule);
    else
        replace_lost_rule(route);
    if (has_rule && is_reached_through(route, rule))
        return;
    /* Nothing leads here any more. It finishes what it has, and is forgotten in time. */
    route->abandoned = true;
    route_keep_warm(route, false);
    route_drain(route);
}

static void warm_named_hosts(struct upstreams *upstreams, const struct rule *rule)
{
    for (size_t i = 0; i < rule->match_count; i++) {
        struct destination fixed;
        if (!rule_fixed_destination(rule, i, &fixed))
            continue;
        /* A match on port 80 may lead to 443, which is not what an app would ask for. */
        const struct endpoint *asked = rule->matches[i].port ? &rule->matches[i] : &fixed.endpoint;
        if (rule->listen.count == 0 && !config_leads_to(upstreams->config, asked, rule))
            continue;
        bool https = fixed.https && asked->port == fixed.endpoint.port;
        struct route *route = route_acquire(upstreams, rule, https, asked);
        if (route->permanent)
            route_release(route);
        route->permanent = true;
        route_keep_warm(route, true);
    }
}

static void move_routes(struct upstreams *upstreams)
{
    size_t count = 0;
    struct route **routes = xcalloc(HASH_COUNT(upstreams->routes) + 1, sizeof(struct route *));
    FOR_EACH_ROUTE (route, upstreams) {
        routes[count++] = route;
        if (route->permanent)
            route_release(route);
        route->permanent = false;
    }
    HASH_CLEAR(hh, upstreams->routes);
    for (size_t i = 0; i < count; i++)
        move_route(routes[i]);
    free(routes);
}

void upstreams_configure(struct upstreams *upstreams, struct config *config)
{
    /* What the pool has ordered may need the old settings, such as `validate_request`. */
    upstreams_settle(upstreams);
    struct config *previous = upstreams->config;
    upstreams->config = config_ref(config);
    pool_set_max_total(&upstreams->pool, config->limits.max_total);
    resolver_configure(upstreams->resolver, &config->dns);
    upstreams->io->loop->buffers.budget.limit = config->limits.max_buffered;
    move_routes(upstreams);
    config_unref(previous);
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct rule *rule = &config->rules[i];
        if (rule->settings.pool.min_idle > 0 && !rule->settings.deny)
            warm_named_hosts(upstreams, rule);
    }
}
