/* The state of the daemon as a whole, which /stats, /metrics and /doctor all start from. */
#pragma once

#include "proxy/proxy.h"

struct overview {
    const struct upstreams *upstreams;
    const struct proxy_counters *proxy;
    const struct proxy *clients; /* for going through them */
    unsigned max_clients;        /* in force */
    mono_t now;
    duration_t uptime;
    bool draining;
    uint64_t reloads_applied, reloads_refused;
    bool last_reload_refused;
};

/* Of an index into `counters.responses`. */
static inline const char *status_class_name(size_t index)
{
    static const char *const names[STATUS_CLASSES] = {"2xx", "3xx", "4xx", "5xx"};
    return names[index];
}

/* Whether `?route=NAME` selects this route. NULL selects every one. */
static inline bool route_selected(const struct route *route, const char *name)
{
    return !name || strcmp(route->name, name) == 0;
}

static inline size_t overview_buffered(const struct overview *overview)
{
    return overview->upstreams->io->loop->buffers.budget.used;
}
