#include "admin/stats.h"

#include <unistd.h>

#include "base/json_writer.h"

#define USUAL_ROW_SIZE (2 * KIB)

static void put_gauges(struct buf *out, struct pool_gauges gauges, unsigned max)
{
    put_number(out, "leased", gauges.leased);
    put_number(out, "available", gauges.available);
    put_number(out, "pending", gauges.pending);
    put_limit(out, "max", max);
}

static void put_errors(struct buf *out, const char *key, const uint64_t errors[ERROR_TYPES])
{
    put_open(out, key, '{');
    for (enum error_type type = ERROR_NONE + 1; type < ERROR_TYPES; type++)
        put_number(out, error_type_name(type), errors[type]);
    put_close(out, '}');
}

static void put_timing(struct buf *out, const char *key, const struct histogram *histogram)
{
    put_open(out, key, '{');
    put_number(out, "count", histogram_count(histogram));
    put_seconds(out, "seconds", (duration_t)histogram->sum);
    put_close(out, '}');
}

static void put_counters(struct buf *out, const struct counters *counters)
{
    put_number(out, "requests", counters->requests);
    put_number(out, "opened", counters->opened);
    put_number(out, "reused", counters->reused);
    put_number(out, "retries", counters->retries);
    put_number(out, "stale", counters->stale);
    put_number(out, "tunnels", counters->tunnels);
    put_number(out, "tls_resumed", counters->tls_resumed);
    put_number(out, "abandoned", counters->abandoned);
    put_number(out, "rejected_certificates", counters->rejected_certificates);
    put_open(out, "responses", '{');
    for (size_t i = 0; i < STATUS_CLASSES; i++)
        put_number(out, status_class_name(i), counters->responses[i]);
    put_close(out, '}');
    put_open(out, "closed", '{');
    for (enum close_reason reason = CLOSE_NONE + 1; reason < CLOSE_REASONS; reason++)
        put_number(out, close_reason_name(reason), counters->closed[reason]);
    put_close(out, '}');
    put_errors(out, "errors", counters->errors);
    put_timing(out, "lease_wait", &counters->lease_wait);
    put_timing(out, "connect", &counters->connect);
    put_timing(out, "response", &counters->response);
}

static void put_backend(const struct backend_view *backend, void *out)
{
    put_open(out, NULL, '{');
    put_string(out, "address", backend->address);
    put_number(out, "leased", backend->leased);
    put_number(out, "available", backend->available);
    put_bool(out, "ejected", backend->ejected);
    put_close(out, '}');
}

static void put_route(struct buf *out, const struct route *route)
{
    put_open(out, NULL, '{');
    put_string(out, "route", route->name);
    put_string(out, "rule", route->rule->name);
    put_gauges(out, route_snapshot(route).gauges, route_settings(route)->pool.max_per_route);
    put_number(out, "streams", route_streams(route));
    put_number(out, "tunnels_open", route->tunnels_open);
    put_seconds(out, "learned_idle_timeout_seconds", route_snapshot(route).learned_idle_timeout);
    put_counters(out, &route->counters);
    put_open(out, "backends", '[');
    route_each_backend(route, put_backend, out);
    put_close(out, ']');
    put_close(out, '}');
}

static void put_total(struct buf *out, const struct upstreams *upstreams)
{
    uint64_t streams = 0;
    uint64_t tunnels_open = 0;
    FOR_EACH_ROUTE (route, upstreams) {
        streams += route_streams(route);
        tunnels_open += route->tunnels_open;
    }
    struct counters total = {0};
    upstreams_counters(upstreams, &total);

    put_open(out, "total", '{');
    put_gauges(out, upstreams_gauges(upstreams), upstreams->config->limits.max_total);
    put_number(out, "streams", streams);
    put_number(out, "tunnels_open", tunnels_open);
    put_counters(out, &total);
    put_close(out, '}');
}

static void put_daemon(struct buf *out, const struct overview *overview)
{
    put_string(out, "version", KEEPWARM_VERSION);
    put_number(out, "pid", (uint64_t)getpid());
    put_number(out, "uptime_seconds", (uint64_t)(overview->uptime / SECOND));
    put_bool(out, "draining", overview->draining);
    put_bool(out, "last_reload_refused", overview->last_reload_refused);
    put_number(out, "clients", overview->proxy->clients);
    put_number(out, "clients_accepted", overview->proxy->accepted);
    put_number(out, "buffered_bytes", overview_buffered(overview));
    put_errors(out, "refused", overview->proxy->errors);
    put_open(out, "log_lines_dropped", '{');
    put_number(out, "access", overview->upstreams->io->log->access.dropped);
    put_number(out, "messages", overview->upstreams->io->log->messages.dropped);
    put_close(out, '}');
}

void stats_render(struct buf *out, const struct overview *overview, const char *only)
{
    buf_reserve(out, (only ? 1 : HASH_COUNT(overview->upstreams->routes)) * USUAL_ROW_SIZE);
    put_open(out, NULL, '{');
    put_daemon(out, overview);
    put_total(out, overview->upstreams);
    put_open(out, "routes", '[');
    FOR_EACH_ROUTE (route, overview->upstreams) {
        if (route_selected(route, only))
            put_route(out, route);
    }
    put_close(out, ']');
    put_close(out, '}');
}
