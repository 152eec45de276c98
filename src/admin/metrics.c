#include "admin/metrics.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "proxy/capture/status.h"

#define PREFIX "keepwarm_"
#define INFINITE UINT64_MAX
#define USUAL_ROW_SIZE (12 * KIB)

struct backend_row {
    char address[ENDPOINT_TEXT_SIZE];
    uint64_t leased, available, ejected;
};

/* One value of the route label: a route, or the sum of those past the cap. */
struct row {
    struct buf labels;
    struct counters counters;
    uint64_t leased, available, pending, max, streams, tunnels_open;
    duration_t learned_idle_timeout;
    struct backend_row *backends;
    size_t backend_count;
};

struct table {
    struct row *rows;
    size_t count;
};

struct family {
    const char *name;
    const char *help;
    size_t offset; /* in a row */
};

#define IN_ROW(member) offsetof(struct row, member)

static const struct family gauges[] = {
    {"pool_leased", "Connections in use, being validated or being opened.", IN_ROW(leased)},
    {"pool_available", "Idle connections, ready for reuse.", IN_ROW(available)},
    {"pool_pending", "Requests waiting for a connection.", IN_ROW(pending)},
    {"pool_max", "The route's max_per_route.", IN_ROW(max)},
    {"pool_streams", "HTTP/2 streams open.", IN_ROW(streams)},
    {"tunnels_open", "Tunnels open.", IN_ROW(tunnels_open)},
};

#define IN_BACKEND(member) offsetof(struct backend_row, member)

static const struct family backend_gauges[] = {
    {"backend_leased", "Connections to one address that are in use.", IN_BACKEND(leased)},
    {"backend_available", "Idle connections to one address.", IN_BACKEND(available)},
    {"backend_ejected", "1 while the address is left out for failing.", IN_BACKEND(ejected)},
};

static const struct family counts[] = {
    {"requests_total", "Requests.", IN_ROW(counters.requests)},
    {"retries_total", "Requests sent a second time.", IN_ROW(counters.retries)},
    {"abandoned_total", "Writes dropped because their app gave up.", IN_ROW(counters.abandoned)},
    {"rejected_certificates_total", "Times that an app refused an interception certificate.",
     IN_ROW(counters.rejected_certificates)},
    {"rate_limited_total", "Responses with status 429.", IN_ROW(counters.rate_limited)},
    {"tunnels_total", "CONNECTs and upgrades.", IN_ROW(counters.tunnels)},
    {"connections_opened_total", "Upstream connections opened.", IN_ROW(counters.opened)},
    {"connections_reused_total", "Requests served by a connection not opened for them.",
     IN_ROW(counters.reused)},
    {"connections_stale_total", "Reused connections that died under a request.",
     IN_ROW(counters.stale)},
    {"connections_failed_total", "Attempts to connect that failed.", IN_ROW(counters.failed_dials)},
    {"tls_resumed_total", "TLS handshakes that resumed a session.", IN_ROW(counters.tls_resumed)},
};

static const struct family histograms[] = {
    {"lease_wait_seconds", "From asking for a connection to holding one.",
     IN_ROW(counters.lease_wait)},
    {"connect_seconds", "DNS, TCP and TLS together.", IN_ROW(counters.connect)},
    {"response_seconds", "From holding a connection to the response's head.",
     IN_ROW(counters.response)},
};

/* The text format */

static void append_label(struct buf *out, const char *key, const char *value)
{
    buf_printf(out, "%s%s=\"", buf_len(out) ? "," : "", key);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            buf_append(out, SLICE("\\"));
        buf_append(out, *value == '\n' ? SLICE("n") : (struct slice){value, 1});
    }
    buf_append(out, SLICE("\""));
}

static void declare(struct buf *out, const char *type, const char *name, const char *help)
{
    buf_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

/* A series' name and labels. `row` may be NULL, and `key` too; `value` needs no escaping. */
static void begin_sample(struct buf *out, const char *name, const struct row *row, const char *key,
                         const char *value)
{
    buf_append(out, SLICE(PREFIX));
    buf_append(out, slice_of(name));
    if (row || key)
        buf_append(out, SLICE("{"));
    if (row)
        buf_append(out, buf_slice(&row->labels));
    if (key) {
        buf_append(out, row ? SLICE(",") : SLICE(""));
        buf_append(out, slice_of(key));
        buf_append(out, SLICE("=\""));
        buf_append(out, slice_of(value));
        buf_append(out, SLICE("\""));
    }
    buf_append(out, row || key ? SLICE("} ") : SLICE(" "));
}

static void sample(struct buf *out, const char *name, const struct row *row, const char *key,
                   const char *value, uint64_t number)
{
    begin_sample(out, name, row, key, value);
    if (number == INFINITE)
        buf_append(out, SLICE("+Inf"));
    else
        buf_append_number(out, number);
    buf_append(out, SLICE("\n"));
}

static void sample_seconds(struct buf *out, const char *name, const struct row *row,
                           duration_t duration)
{
    begin_sample(out, name, row, NULL, NULL);
    append_seconds(out, duration);
    buf_append(out, SLICE("\n"));
}

static uint64_t limit_value(unsigned limit)
{
    return limit == UNLIMITED ? INFINITE : limit;
}

/* Rows */

static void add_gauges(struct row *row, const struct route *route, uint64_t sign)
{
    struct pool_gauges pool = route_snapshot(route).gauges;
    row->leased += sign * pool.leased;
    row->available += sign * pool.available;
    row->pending += sign * pool.pending;
    row->streams += sign * route_streams(route);
    row->tunnels_open += sign * route->tunnels_open;
}

/* Two names in connect_to may have one address, but two series may not have the same labels. */
static void add_backend(const struct backend_view *view, void *context)
{
    struct row *row = context;
    size_t index = 0;
    while (index < row->backend_count && strcmp(row->backends[index].address, view->address) != 0)
        index++;
    if (index == row->backend_count) {
        row->backends = xrealloc(row->backends, ++row->backend_count * sizeof(*row->backends));
        row->backends[index] = (struct backend_row){0};
        memcpy(row->backends[index].address, view->address, sizeof(view->address));
    }
    row->backends[index].leased += view->leased;
    row->backends[index].available += view->available;
    row->backends[index].ejected |= view->ejected;
}

static void fill_row(struct row *row, const struct route *route)
{
    append_label(&row->labels, "route", route->name);
    append_label(&row->labels, "rule", route->rule->name);
    row->counters = route->counters;
    row->max = limit_value(route_settings(route)->pool.max_per_route);
    row->learned_idle_timeout = route_snapshot(route).learned_idle_timeout;
    add_gauges(row, route, 1);
    route_each_backend(route, add_backend, row);
}

static void fill_other_row(struct row *row, const struct labels *labels,
                           const struct upstreams *upstreams)
{
    append_label(&row->labels, "route", "other");
    append_label(&row->labels, "rule", "other");
    row->counters = labels->other;
    row->max = limit_value(upstreams->config->limits.max_total);
    row->learned_idle_timeout = NEVER;
    FOR_EACH_ROUTE (route, upstreams)
        add_gauges(row, route, 1);
    for (size_t i = 0; i < labels->count; i++)
        add_gauges(row, labels->routes[i].route, (uint64_t)-1);
}

static struct table make_table(const struct labels *labels, const struct overview *overview)
{
    struct table table = {xcalloc(labels->count + 1, sizeof(struct row)), labels->count};
    for (size_t i = 0; i < labels->count; i++)
        fill_row(&table.rows[i], labels->routes[i].route);
    if (labels->unlabelled > 0 ||
        memcmp(&labels->other, &(struct counters){0}, sizeof(labels->other)) != 0)
        fill_other_row(&table.rows[table.count++], labels, overview->upstreams);
    return table;
}

static void free_table(struct table table)
{
    for (size_t i = 0; i < table.count; i++) {
        buf_clear(&table.rows[i].labels);
        free(table.rows[i].backends);
    }
    free(table.rows);
}

static const void *member_of(const void *row, const struct family *family)
{
    return (const char *)row + family->offset;
}

/* Metrics of routes */

static void write_numbers(struct buf *out, struct table table, const char *type,
                          const struct family *family)
{
    declare(out, type, family->name, family->help);
    for (const struct row *row = table.rows; row < table.rows + table.count; row++)
        sample(out, family->name, row, NULL, NULL, *(const uint64_t *)member_of(row, family));
}

static void write_backends(struct buf *out, struct table table, const struct family *family)
{
    declare(out, "gauge", family->name, family->help);
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        for (size_t i = 0; i < row->backend_count; i++)
            sample(out, family->name, row, "address", row->backends[i].address,
                   *(const uint64_t *)member_of(&row->backends[i], family));
    }
}

static void write_histograms(struct buf *out, struct table table, const struct family *family)
{
    char bounds[HISTOGRAM_BOUNDS + 1][16] = {[HISTOGRAM_BOUNDS] = "+Inf"};
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        snprintf(bounds[i], sizeof(bounds[i]), "%g", to_seconds(histogram_bounds[i]));
    char bucket_name[64], sum_name[64], count_name[64];
    snprintf(bucket_name, sizeof(bucket_name), "%s_bucket", family->name);
    snprintf(sum_name, sizeof(sum_name), "%s_sum", family->name);
    snprintf(count_name, sizeof(count_name), "%s_count", family->name);

    declare(out, "histogram", family->name, family->help);
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        const struct histogram *histogram = member_of(row, family);
        uint64_t so_far = 0;
        for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
            so_far += histogram->buckets[i];
            sample(out, bucket_name, row, "le", bounds[i], so_far);
        }
        sample_seconds(out, sum_name, row, (duration_t)histogram->sum);
        sample(out, count_name, row, NULL, NULL, so_far);
    }
}

static void write_responses(struct buf *out, struct table table)
{
    const char *name = "responses_total";
    declare(out, "counter", name, "The upstream's final responses, by class of status.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        for (size_t i = 0; i < STATUS_CLASSES; i++)
            sample(out, name, row, "class", status_class_name(i), row->counters.responses[i]);
    }
}

static void write_closes(struct buf *out, struct table table)
{
    const char *name = "connections_closed_total";
    declare(out, "counter", name, "Upstream connections closed, by reason.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        for (enum close_reason reason = CLOSE_NONE + 1; reason < CLOSE_REASONS; reason++)
            sample(out, name, row, "reason", close_reason_name(reason),
                   row->counters.closed[reason]);
    }
}

/* rate() misses the step that starts a series, so these start at 0. */
static bool is_common(enum error_type type)
{
    return type == ERROR_CONNECTION_LIMIT_REACHED || type == ERROR_CONNECTION_REFUSED ||
           type == ERROR_CONNECTION_TERMINATED;
}

static void write_errors(struct buf *out, struct table table)
{
    const char *name = "errors_total";
    declare(out, "counter", name, "Requests that failed, by RFC 9209 error type.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        for (enum error_type type = ERROR_NONE + 1; type < ERROR_TYPES; type++) {
            if (is_common(type) || row->counters.errors[type] > 0)
                sample(out, name, row, "type", error_type_name(type), row->counters.errors[type]);
        }
    }
}

static void write_tunnel_reasons(struct buf *out, struct table table)
{
    const char *name = "tunnelled_total";
    declare(out, "counter", name, "Connections that were tunnelled and not pooled, by reason.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        for (enum tunnel_reason reason = 0; reason < TUNNEL_REASONS; reason++) {
            if (row->counters.tunnelled[reason] > 0)
                sample(out, name, row, "reason", tunnel_reason_name(reason),
                       row->counters.tunnelled[reason]);
        }
    }
}

static void write_learned_timeouts(struct buf *out, struct table table)
{
    const char *name = "learned_idle_timeout_seconds";
    declare(out, "gauge", name, "The idle time after which the upstream last hung up.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++) {
        if (row->learned_idle_timeout < NEVER)
            sample_seconds(out, name, row, row->learned_idle_timeout);
    }
}

static void write_saved_time(struct buf *out, struct table table)
{
    const char *name = "saved_seconds_total";
    declare(out, "counter", name, "Handshake time that apps did not wait for.");
    for (const struct row *row = table.rows; row < table.rows + table.count; row++)
        sample_seconds(out, name, row, (duration_t)row->counters.saved_time);
}

static void write_routes(struct buf *out, struct table table)
{
    for (size_t i = 0; i < COUNT_OF(gauges); i++)
        write_numbers(out, table, "gauge", &gauges[i]);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        write_numbers(out, table, "counter", &counts[i]);
    for (size_t i = 0; i < COUNT_OF(backend_gauges); i++)
        write_backends(out, table, &backend_gauges[i]);
    write_responses(out, table);
    write_saved_time(out, table);
    write_closes(out, table);
    write_errors(out, table);
    write_tunnel_reasons(out, table);
    write_learned_timeouts(out, table);
    for (size_t i = 0; i < COUNT_OF(histograms); i++)
        write_histograms(out, table, &histograms[i]);
}

/* Metrics of the daemon */

static void write_gauge(struct buf *out, const char *name, const char *help, uint64_t value)
{
    declare(out, "gauge", name, help);
    sample(out, name, NULL, NULL, NULL, value);
}

static void write_state(struct buf *out, const struct overview *overview,
                        const struct labels *labels)
{
    const struct limits *limits = &overview->upstreams->config->limits;
    declare(out, "gauge", "build_info", "Always 1.");
    sample(out, "build_info", NULL, "version", KEEPWARM_VERSION, 1);
    write_gauge(out, "uptime_seconds", "Since the start.", (uint64_t)(overview->uptime / SECOND));
    write_gauge(out, "draining", "1 while shutting down.", overview->draining);
    write_gauge(out, "last_reload_successful", "0 if the last reload was refused.",
                !overview->last_reload_refused);
    write_gauge(out, "clients", "Client connections open.", overview->proxy->clients);
    write_gauge(out, "max_clients", "limits.max_clients, or what descriptors allow.",
                limit_value(overview->max_clients));
    write_gauge(out, "max_connections", "limits.max_total.", limit_value(limits->max_total));
    write_gauge(out, "buffered_bytes", "What counts against limits.max_buffered.",
                overview_buffered(overview));
    write_gauge(out, "max_buffered_bytes", "limits.max_buffered.",
                limits->max_buffered == SIZE_MAX ? INFINITE : limits->max_buffered);
    write_gauge(out, "routes", "Routes known.", labels->count + labels->unlabelled);
    write_gauge(out, "routes_unlabelled", "Routes summed under route=\"other\".",
                labels->unlabelled);

    const struct ca *ca = overview->upstreams->config->ca;
    struct capture_status capture = capture_status(overview->clients);
    declare(out, "gauge", "capture_active", "0 while capture is set up but apps go direct.");
    if (capture.is_on)
        sample(out, "capture_active", NULL, NULL, NULL, !capture.pause_reason);

    const char *name = "ca_expiry_timestamp_seconds";
    declare(out, "gauge", name, "When the interception CA, or its root, expires.");
    if (ca)
        sample(out, name, NULL, NULL, NULL, (uint64_t)ca_expiry(ca));
}

static void write_daemon_counts(struct buf *out, const struct overview *overview)
{
    const char *name = "clients_accepted_total";
    declare(out, "counter", name, "Client connections accepted.");
    sample(out, name, NULL, NULL, NULL, overview->proxy->accepted);

    name = "refused_total";
    declare(out, "counter", name, "Requests refused before they had a route, by error type.");
    for (enum error_type type = ERROR_NONE + 1; type < ERROR_TYPES; type++)
        sample(out, name, NULL, "type", error_type_name(type), overview->proxy->errors[type]);

    name = "reloads_total";
    declare(out, "counter", name, "Reloads, by result.");
    sample(out, name, NULL, "result", "applied", overview->reloads_applied);
    sample(out, name, NULL, "result", "refused", overview->reloads_refused);

    name = "log_lines_dropped_total";
    declare(out, "counter", name, "Lines lost to a full disk or a stalled reader.");
    sample(out, name, NULL, "log", "access", overview->upstreams->io->log->access.dropped);
    sample(out, name, NULL, "log", "messages", overview->upstreams->io->log->messages.dropped);
}

static void write_findings(struct buf *out, const struct overview *overview,
                           const struct monitor *monitor)
{
    declare(out, "gauge", "findings", "What `keepwarm doctor` finds now, by code.");
    for (enum finding_code code = 0; code < FINDING_CODES; code++)
        sample(out, "findings", NULL, "code", finding_kinds[code]->code,
               doctor_count(monitor, code));
    for (const struct daemon_finding_kind *kind = daemon_finding_kinds; kind->code; kind++)
        sample(out, "findings", NULL, "code", kind->code,
               doctor_count_of_daemon(overview, monitor, kind));
}

/* By rule, so that it is there before the first call. Rules that inherit it add nothing. */
static void write_client_certificates(struct buf *out, const struct config *config)
{
    const char *name = "client_cert_expiry_timestamp_seconds";
    declare(out, "gauge", name, "When a rule's client certificate expires.");
    for (size_t i = 0; i <= config->rule_count; i++) {
        const struct rule *rule = config_rule_at(config, i);
        time_t expiry = client_certificate_expiry(config, rule);
        if (!expiry)
            continue;
        struct row row = {0};
        append_label(&row.labels, "rule", rule->name);
        sample(out, name, &row, NULL, NULL, (uint64_t)expiry);
        buf_clear(&row.labels);
    }
}

void metrics_render(struct buf *out, const struct overview *overview, struct monitor *monitor)
{
    struct labels *labels = &monitor->labels;
    labels_update(labels, overview->upstreams);
    buf_reserve(out, labels->count * USUAL_ROW_SIZE); /* growing would cost more than writing */
    write_state(out, overview, labels);
    write_daemon_counts(out, overview);
    write_findings(out, overview, monitor);
    write_client_certificates(out, overview->upstreams->config);
    struct table table = make_table(labels, overview);
    write_routes(out, table);
    free_table(table);
}
