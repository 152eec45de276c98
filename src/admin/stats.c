#include "admin/stats.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/json_writer.h"
#include "proxy/capture/status.h"

/* Some hundreds of routes, so that most replies show one moment, and their rows fit the total. */
#define PART_SIZE MIB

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
    put_seconds(out, "saved_seconds", (duration_t)counters->saved_time);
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
    put_open(out, "tunnelled", '{');
    for (enum tunnel_reason reason = 0; reason < TUNNEL_REASONS; reason++) {
        if (counters->tunnelled[reason] > 0)
            put_number(out, tunnel_reason_name(reason), counters->tunnelled[reason]);
    }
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
    put_string(out, "name", backend->name[0] ? backend->name : NULL);
    struct buf failure = {0};
    if (backend->last_failure)
        log_append_escaped(&failure, slice_of(backend->last_failure));
    buf_append(&failure, (struct slice){"", 1});
    put_string(out, "last_failure", backend->last_failure ? buf_slice(&failure).ptr : NULL);
    buf_clear(&failure);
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

static void put_capture(struct buf *out, struct capture_status capture)
{
    if (!capture.is_on) {
        put_string(out, "capture", NULL);
        return;
    }
    put_open(out, "capture", '{');
    put_bool(out, "active", !capture.pause_reason);
    put_string(out, "reason", capture.pause_reason);
    put_close(out, '}');
}

static void put_daemon(struct buf *out, const struct overview *overview)
{
    put_string(out, "version", KEEPWARM_VERSION);
    put_number(out, "pid", (uint64_t)getpid());
    put_number(out, "uptime_seconds", (uint64_t)(overview->uptime / SECOND));
    put_bool(out, "draining", overview->draining);
    put_bool(out, "last_reload_refused", overview->last_reload_refused);
    put_capture(out, capture_status(overview->clients));
    put_number(out, "clients", overview->proxy->clients);
    put_number(out, "clients_accepted", overview->proxy->accepted);
    put_number(out, "buffered_bytes", overview_buffered(overview));
    put_errors(out, "refused", overview->proxy->errors);
    put_open(out, "log_lines_dropped", '{');
    put_number(out, "access", overview->upstreams->io->log->access.dropped);
    put_number(out, "messages", overview->upstreams->io->log->messages.dropped);
    put_close(out, '}');
}

/* Routes may come and go between two parts, so they are remembered by their keys. */
struct report {
    struct parts parts;
    const struct overview *overview;
    struct buf keys; /* of the routes still to write; each after its length */
    bool has_begun;
};

static const struct route *take_route(struct report *report)
{
    const char *next = buf_slice(&report->keys).ptr;
    unsigned len;
    memcpy(&len, next, sizeof(len));
    const struct route *route;
    HASH_FIND(hh, report->overview->upstreams->routes, next + sizeof(len), len, route);
    buf_consume(&report->keys, sizeof(len) + len);
    return route;
}

static bool next_part(struct parts *parts, struct buf *out)
{
    struct report *report = CONTAINER_OF(parts, struct report, parts);
    /* The last part ended with a row, and the writer must see that to add a comma. */
    struct slice carried = report->has_begun ? SLICE("}") : SLICE("");
    buf_append(out, carried);
    if (!report->has_begun) {
        report->has_begun = true;
        put_open(out, NULL, '{');
        put_daemon(out, report->overview);
        put_total(out, report->overview->upstreams);
        put_open(out, "routes", '[');
    }
    while (buf_len(&report->keys) > 0 && buf_len(out) < PART_SIZE) {
        const struct route *route = take_route(report);
        if (route)
            put_route(out, route);
    }
    bool more = buf_len(&report->keys) > 0;
    if (!more)
        buf_append(out, SLICE("]}\n"));
    buf_consume(out, carried.len);
    return more;
}

static void free_report(struct parts *parts)
{
    struct report *report = CONTAINER_OF(parts, struct report, parts);
    buf_clear(&report->keys);
    free(report);
}

struct parts *stats_parts(const struct overview *overview, const char *only)
{
    struct report *report = xmalloc(sizeof(*report));
    *report = (struct report){.parts = {next_part, free_report}, .overview = overview};
    FOR_EACH_ROUTE (route, overview->upstreams) {
        if (!route_selected(route, only))
            continue;
        unsigned len = route->hh.keylen;
        buf_append(&report->keys, (struct slice){(const char *)&len, sizeof(len)});
        buf_append(&report->keys, (struct slice){route->key, len});
    }
    return &report->parts;
}
