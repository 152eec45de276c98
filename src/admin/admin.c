#include "admin/admin.h"

#include <stdlib.h>

#include "admin/apps.h"
#include "admin/connections.h"
#include "admin/guard.h"
#include "admin/history.h"
#include "admin/metrics.h"
#include "admin/reply.h"
#include "admin/server.h"
#include "admin/settings.h"
#include "admin/stats.h"
#include "base/asset.h"
#include "proxy/reply.h"

extern const struct asset dashboard_files[];

struct admin {
    struct admin_host host;
    struct server *server, *control;
    struct overview overview;
    struct monitor *monitor;
    mono_t started;
    bool replaced; /* by an upgrade */
};

/* A request that has passed the guards. */
struct visit {
    struct admin *admin;
    struct admin_request *request;
    struct slice path, query;
    const char *route;    /* from ?route=, or NULL */
    struct endpoint host; /* of that URL, with port 0 if it gives none */
    uint64_t since;       /* from ?since=, or 0 */
};

static void get_stats(const struct visit *visit)
{
    reply_in_parts(visit->request, JSON_TYPE, stats_parts(&visit->admin->overview, visit->route));
}

static void get_connections(const struct visit *visit)
{
    struct buf body = {0};
    connections_render(&body, &visit->admin->overview, visit->route);
    reply_json_text(visit->request, &body);
}

static void get_metrics(const struct visit *visit)
{
    struct admin *admin = visit->admin;
    struct buf body = {0};
    monitor_look(admin->monitor);
    metrics_render(&body, &admin->overview, admin->monitor);
    reply_buf(visit->request, METRICS_CONTENT_TYPE, &body);
}

static void get_doctor(const struct visit *visit)
{
    struct admin *admin = visit->admin;
    struct buf body = {0};
    monitor_look(admin->monitor);
    doctor_render(&body, &admin->overview, admin->monitor);
    reply_json_text(visit->request, &body);
}

static void get_apps(const struct visit *visit)
{
    struct apps *apps = proxy_apps(visit->admin->host.proxy);
    struct buf body = {0};
    apps_tidy(apps, clock_now());
    apps_render(&body, apps);
    reply_json_text(visit->request, &body);
}

static void get_history(const struct visit *visit)
{
    struct monitor *monitor = visit->admin->monitor;
    monitor_look(monitor);
    reply_in_parts(visit->request, JSON_TYPE, history_parts(monitor, visit->route, visit->since));
}

static const struct asset *find_asset(struct slice path)
{
    slice_split(&path, '/');
    struct slice name = path.len > 0 ? path : SLICE("index.html");
    for (const struct asset *asset = dashboard_files; asset->name; asset++) {
        if (slice_equal(slice_of(asset->name), name))
            return asset;
    }
    return NULL;
}

static void get_asset(const struct visit *visit)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    const struct asset *asset = find_asset(visit->path);
    size_t type = 0;
    while (type < COUNT_OF(types) - 1 && !strstr(asset->name, types[type][0]))
        type++;
    reply_copy(visit->request, types[type][1], asset->content);
}

static void get_health(const struct visit *visit)
{
    if (visit->admin->overview.draining)
        reply_line(visit->request, STATUS_UNAVAILABLE, "draining");
    else
        reply_line(visit->request, STATUS_OK, "ok");
}

static void get_config(const struct visit *visit)
{
    struct config *config = visit->admin->host.upstreams->config;
    if (slice_equal(visit->query, SLICE("upstreams=off")))
        reply_json(visit->request, config_to_json_without_rules(config));
    else
        reply_in_parts(visit->request, JSON_TYPE, settings_parts(config));
}

static void get_ca(const struct visit *visit)
{
    const struct ca *ca = visit->admin->host.upstreams->config->ca;
    if (ca)
        reply_copy(visit->request, "application/x-pem-file", slice_of(ca_certificate_pem(ca)));
    else
        reply_line(visit->request, STATUS_NOT_FOUND, "no CA is configured [ca.cert_file]");
}

static void post_reload(const struct visit *visit)
{
    const struct admin_host *host = &visit->admin->host;
    if (visit->admin->overview.draining) {
        reply_line(visit->request, STATUS_UNAVAILABLE, "the daemon is shutting down");
        return;
    }
    server_postpone(visit->request, "reload");
    host->begin_reload(host->context);
}

static void post_upgrade(const struct visit *visit)
{
    const struct admin_host *host = &visit->admin->host;
    struct problem problem;
    if (!guard_trusts_user(visit->request))
        reply_line(visit->request, STATUS_FORBIDDEN,
                   "only root and the daemon's own user may upgrade it, from this host and not "
                   "through the proxy");
    else if (visit->admin->overview.draining)
        reply_line(visit->request, STATUS_UNAVAILABLE, "the daemon is shutting down");
    else if (host->begin_upgrade(host->context, &problem))
        server_postpone(visit->request, "upgrade");
    else
        reply_line(visit->request, STATUS_CONFLICT, problem.text);
}

static void post_drain(const struct visit *visit)
{
    unsigned routes = 0;
    unsigned connections = 0;
    FOR_EACH_ROUTE (route, visit->admin->host.upstreams) {
        if (route_selected(route, visit->route)) {
            routes++;
            connections += route_drain(route);
        }
    }
    if (visit->route && routes == 0)
        reply_line(visit->request, STATUS_NOT_FOUND, "no such route; /stats lists them");
    else
        reply_json(visit->request, json_pack("{sIsI}", "routes", (json_int_t)routes, "connections",
                                             (json_int_t)connections));
}

static void post_retry(const struct visit *visit)
{
    if (!visit->route) {
        reply_line(visit->request, STATUS_BAD_REQUEST,
                   "name a host, as in ?route=https://api.example.com");
        return;
    }
    unsigned forgotten = proxy_retry_interception(visit->admin->host.proxy, &visit->host);
    reply_json(visit->request, json_pack("{sI}", "forgotten", (json_int_t)forgotten));
}

static const struct page {
    const char *path;
    void (*serve)(const struct visit *);
    bool post;
    bool by_route;
    bool by_step;
} pages[] = {
    {.path = "/healthz", .serve = get_health},
    {.path = "/stats", .serve = get_stats, .by_route = true},
    {.path = "/connections", .serve = get_connections, .by_route = true},
    {.path = "/metrics", .serve = get_metrics},
    {.path = "/doctor", .serve = get_doctor},
    {.path = "/apps", .serve = get_apps},
    {.path = "/apps/retry", .serve = post_retry, .post = true, .by_route = true},
    {.path = "/history", .serve = get_history, .by_route = true, .by_step = true},
    {.path = "/config", .serve = get_config},
    {.path = "/ca.pem", .serve = get_ca},
    {.path = "/reload", .serve = post_reload, .post = true},
    {.path = "/upgrade", .serve = post_upgrade, .post = true},
    {.path = "/drain", .serve = post_drain, .post = true, .by_route = true},
};

static const struct page *find_page(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (slice_equal(slice_of(pages[i].path), path))
            return &pages[i];
    }
    static const struct page dashboard = {.serve = get_asset};
    return slice_starts_nocase(path, SLICE("/")) && find_asset(path) ? &dashboard : NULL;
}

static bool takes_method(const struct page *page, struct slice method)
{
    return page->post ? slice_equal(method, SLICE("POST"))
                      : slice_equal(method, SLICE("GET")) || slice_equal(method, SLICE("HEAD"));
}

/* Any URL names its route. */
static bool parse_route(struct slice text, struct endpoint *host, char name[ENDPOINT_TEXT_SIZE])
{
    struct url url;
    return url_parse(&url, text) == NULL && endpoint_parse(host, url.authority) == NULL &&
           endpoint_format(&url.endpoint, scheme_prefix(url.https), name);
}

/* No other key passes: a mistyped one must not drain every route. */
static bool parse_query(const struct page *page, struct visit *visit,
                        char route[ENDPOINT_TEXT_SIZE])
{
    bool valid = true;
    for (struct slice pairs = visit->query; valid && pairs.len > 0;) {
        struct slice pair = slice_split(&pairs, '&');
        struct slice key = slice_split(&pair, '=');
        struct buf value = {0};
        url_decode(&value, pair);
        if (slice_equal(key, SLICE("route")) && !visit->route &&
            parse_route(buf_slice(&value), &visit->host, route))
            visit->route = route;
        else
            valid = slice_equal(key, SLICE("since")) && page->by_step &&
                    slice_to_number(buf_slice(&value), &visit->since);
        buf_clear(&value);
    }
    return valid;
}

static void serve_page(struct visit visit, const struct page *page)
{
    struct admin *admin = visit.admin;
    struct admin_request *request = visit.request;
    if (!takes_method(page, request->head->method)) {
        reply_add_header(request, "Allow", page->post ? "POST" : "GET, HEAD");
        reply_line(request, STATUS_BAD_METHOD, page->post ? "use POST" : "use GET");
        return;
    }
    char route[ENDPOINT_TEXT_SIZE];
    if (page->by_route && !parse_query(page, &visit, route)) {
        reply_line(request, STATUS_BAD_REQUEST,
                   page->by_step
                       ? "the query here is like ?route=https://api.example.com:443&since=STEP"
                       : "the only query here is one like ?route=https://api.example.com:443");
        return;
    }
    upstreams_settle(admin->host.upstreams);
    admin->overview.max_clients = proxy_max_clients(admin->host.proxy);
    admin->overview.now = clock_now();
    admin->overview.uptime = admin->overview.now - admin->started;
    page->serve(&visit);
}

static void on_request(struct admin_request *request, void *context)
{
    struct admin *admin = context;
    const char *objection = guard_objection(request, admin->host.upstreams->config);
    struct slice target = request->head->target;
    struct url url;
    struct slice query = url_split(&url, target) == NULL ? url.path : target;
    struct slice path = slice_split(&query, '?');
    const struct page *page = find_page(path);
    reply_add_header(request, "Date", reply_date(admin->host.proxy).ptr);
    if (admin->replaced)
        request->keep_alive = false;
    if (objection && target.ptr[0] != '/')
        reply_line(request, STATUS_FORBIDDEN,
                   "this is keepwarm's admin address; the proxy is at its `listen` address");
    else if (objection)
        reply_line(request, STATUS_FORBIDDEN, objection);
    else if (page)
        serve_page((struct visit){admin, request, .path = path, .query = query}, page);
    else
        reply_line(request, STATUS_NOT_FOUND,
                   "no such page; try /, /stats, /metrics, /doctor, /apps, /history, /connections "
                   "or /config");
}

struct admin *admin_new(const struct admin_host *host)
{
    struct admin *admin = xmalloc(sizeof(*admin));
    *admin = (struct admin){
        .host = *host,
        .server = server_new(host->upstreams, on_request, admin),
        .control = server_new(host->upstreams, on_request, admin),
        .overview = {.upstreams = host->upstreams,
                     .proxy = proxy_counters(host->proxy),
                     .clients = host->proxy},
        .monitor = monitor_new(host->upstreams, proxy_apps(host->proxy)),
        .started = clock_now(),
    };
    return admin;
}

void admin_free(struct admin *admin)
{
    server_free(admin->server);
    server_free(admin->control);
    monitor_free(admin->monitor);
    free(admin);
}

void admin_listen(struct admin *admin, int fd)
{
    server_listen(admin->server, fd);
}

void admin_listen_control(struct admin *admin, int fd)
{
    server_listen(admin->control, fd);
}

void admin_before_reload(struct admin *admin)
{
    monitor_look(admin->monitor);
}

void admin_note_reload(struct admin *admin, bool applied)
{
    admin->overview.last_reload_refused = !applied;
    admin->overview.reloads_applied += applied;
    admin->overview.reloads_refused += !applied;
    if (applied)
        monitor_note_reload(admin->monitor);
}

static struct admin_request *next_waiting(struct admin *admin, const char *event)
{
    struct admin_request *request = server_resume(admin->server, event);
    return request ? request : server_resume(admin->control, event);
}

void admin_answer_reloads(struct admin *admin, const char *refusal)
{
    for (struct admin_request *request; (request = next_waiting(admin, "reload"));)
        reply_line(request, refusal ? STATUS_BAD_REQUEST : STATUS_OK,
                   refusal ? refusal : "reloaded");
}

static void answer_upgrade(struct admin *admin, int status, const char *line)
{
    struct admin_request *request = next_waiting(admin, "upgrade");
    if (request) {
        request->keep_alive = false;
        reply_line(request, status, line);
    }
}

void admin_upgrade_done(struct admin *admin, pid_t successor)
{
    admin->replaced = true;
    char *line = xasprintf("process %d has taken over", successor);
    answer_upgrade(admin, STATUS_OK, line);
    free(line);
}

void admin_upgrade_failed(struct admin *admin, const char *reason)
{
    answer_upgrade(admin, STATUS_FAILED, reason);
}

void admin_set_draining(struct admin *admin)
{
    admin->overview.draining = true;
    for (struct admin_request *request; (request = next_waiting(admin, "reload"));)
        reply_line(request, STATUS_UNAVAILABLE, "the daemon is shutting down");
}
