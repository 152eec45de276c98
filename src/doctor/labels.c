#include "doctor/labels.h"

#include <stdlib.h>

#define WORDS (sizeof(struct counters) / sizeof(uint64_t))

static void counters_subtract(struct counters *from, const struct counters *part)
{
    for (size_t i = 0; i < WORDS; i++)
        ((uint64_t *)from)[i] -= ((const uint64_t *)part)[i];
}

/* Where the route with this id is, or belongs. */
static size_t position(const struct labels *labels, uint64_t id)
{
    size_t low = 0;
    for (size_t high = labels->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (labels->routes[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct labelled_route *find(const struct labels *labels, uint64_t id)
{
    size_t index = position(labels, id);
    return index < labels->count && labels->routes[index].id == id ? &labels->routes[index] : NULL;
}

/* A route left over from a reload, whose labels now belong to another. */
static bool is_superseded(const struct route *route)
{
    const struct config *config = route->upstreams->config;
    return route->config != config && config_rule_named(config, route->rule->name);
}

/* What a route has counted since it last reported belongs to it, and not to the others. */
static void claim_growth(struct labels *labels, struct labelled_route *entry)
{
    counters_add(&labels->other, &entry->counters);
    entry->counters = entry->route->counters;
    counters_subtract(&labels->other, &entry->counters);
}

static void drop_forgotten(struct labels *labels, const struct upstreams *upstreams)
{
    for (size_t i = 0; i < labels->count; i++)
        labels->routes[i].route = NULL;
    FOR_EACH_ROUTE (route, upstreams) {
        struct labelled_route *entry = find(labels, route->id);
        if (entry && !is_superseded(route))
            entry->route = route;
    }
    size_t kept = 0;
    for (size_t i = 0; i < labels->count; i++) {
        if (!labels->routes[i].route)
            labels->unnamed -= !labels->routes[i].named;
        else if (kept++ < i)
            labels->routes[kept - 1] = labels->routes[i];
    }
    labels->count = kept;
}

bool route_is_named(const struct route *route)
{
    return rule_names_host(route->rule, route->destination.endpoint.host);
}

static void offer_label(struct labels *labels, const struct route *route)
{
    if (labels->count == MAX_LABELLED_ROUTES || is_superseded(route))
        return;
    bool named = route_is_named(route);
    if ((!named && labels->unnamed == MAX_LABELLED_UNNAMED) || find(labels, route->id))
        return;
    size_t index = position(labels, route->id);
    struct labelled_route *entry = &labels->routes[index];
    memmove(entry + 1, entry, (labels->count++ - index) * sizeof(*entry));
    *entry = (struct labelled_route){.route = route, .id = route->id, .named = named};
    labels->unnamed += !named;
    /* It has been among the others, and their counts can't go down. */
    if (route->id <= labels->newest_id)
        entry->counters = route->counters;
}

bool labels_include(const struct labels *labels, const struct route *route)
{
    return find(labels, route->id) != NULL;
}

void labels_assign(struct labels *labels, const struct upstreams *upstreams)
{
    if (!labels->routes)
        labels->routes = xcalloc(MAX_LABELLED_ROUTES, sizeof(*labels->routes));
    drop_forgotten(labels, upstreams);
    FOR_EACH_ROUTE (route, upstreams)
        offer_label(labels, route);
    labels->unlabelled = HASH_COUNT(upstreams->routes) - labels->count;
}

void labels_transfer(struct labels *labels, const struct route *from, const struct route *to)
{
    if (is_superseded(to))
        return;
    size_t index = position(labels, from->id);
    struct labelled_route *entry = &labels->routes[index];
    labels->unnamed -= !entry->named;
    memmove(entry, entry + 1, (--labels->count - index) * sizeof(*entry));
    offer_label(labels, to);
}

void labels_update(struct labels *labels, const struct upstreams *upstreams)
{
    counters_subtract(&labels->other, &labels->total);
    labels->total = (struct counters){0};
    upstreams_counters(upstreams, &labels->total);
    counters_add(&labels->other, &labels->total);

    for (size_t i = 0; i < labels->count; i++)
        claim_growth(labels, &labels->routes[i]);
    labels->newest_id = upstreams->last_route_id;
}

void labels_clear(struct labels *labels)
{
    free(labels->routes);
    *labels = (struct labels){0};
}
