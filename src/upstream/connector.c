#include "upstream/connector.h"

#include <assert.h>

#include "net/tcp.h"
#include "net/tls_failure.h"

struct connector *connector_new(struct route *route, struct open_plan plan, struct stream *stream,
                                struct task *owner)
{
    struct connector *connector = xcalloc(1, sizeof(*connector));
    connector->route = route;
    connector->stream = stream;
    connector->owner = owner;
    /* A reload may have brought these while the call waited. */
    if (route->rule->connect_to || route->backends->parent)
        plan.pair = (struct address_pair){0};
    connector->plan = plan;
    connector->may_fall_back = plan.pair.to.any.sa_family != AF_UNSPEC;
    connector->began = task_now(owner);
    connector->deadline = connector->began + route_settings(route)->connect_timeout - plan.spent;
    connector->backends = route->backends;
    connector->backends->references++;
    connector->tls = plan.pooled && route->destination.https;
    connector->ends_at_parent = plan.pooled && plan.alpn != ALPN_HTTP2 &&
                                parent_takes_requests(route->rule, &route->destination);
    if (!connector->may_fall_back)
        lookup_start(&connector->lookup, connector->backends, plan.public_only, owner);
    return connector;
}

void connector_free(struct connector *connector)
{
    if (!connector)
        return;
    lookup_stop(&connector->lookup);
    host_watch_stop(&connector->fallbacks);
    eyeballs_stop(&connector->eyeballs);
    parent_request_clear(&connector->parent);
    while (connector->order.count > 0)
        backend_order_remove(&connector->order, connector->order.backends[0]);
    backends_unref(connector->backends);
    free(connector);
}

/* Moving on */

/* A backend that hangs may use half of the time that is left, if others are waiting their turn. */
static void allow_time(struct connector *connector, size_t in_use)
{
    mono_t now = task_now(connector->owner);
    connector->step_deadline = connector->deadline;
    for (size_t i = in_use; i < connector->order.count; i++) {
        if (!connector->order.backends[i]->lacks_family)
            connector->step_deadline = now + (connector->deadline - now) / 2;
    }
}

static enum open_phase dial_next(struct connector *connector)
{
    stream_close(connector->stream);
    parent_request_clear(&connector->parent);
    connector->backend = NULL;
    if (connector->order.count == 0 || task_due(connector->owner, connector->deadline)) {
        if (!connector->failure.type)
            failure_set(&connector->failure, ERROR_CONNECTION_TIMEOUT,
                        "no time was left to connect (connect_timeout)");
        return OPEN_FAILED;
    }
    connector->connected = 0;
    /* An ejected backend never races one that is in use. */
    struct backend *const *next = connector->order.backends;
    struct address_list addresses = {.count = 0};
    do
        addresses.addresses[addresses.count++] = (*next++)->address;
    while (addresses.count < connector->order.count &&
           !backend_is_ejected(*next, task_now(connector->owner)));
    eyeballs_start(&connector->eyeballs, &addresses, &connector->plan.pair.from, connector->owner);
    allow_time(connector, addresses.count);
    task_wake(connector->owner);
    return OPEN_DIALING;
}

static void give_up_on(struct connector *connector, struct backend *backend,
                       const struct failure *failure)
{
    /* An address of a family that this host lacks says less than one that answered. */
    if (!connector->failure.type || failure->type != ERROR_DESTINATION_IP_UNROUTABLE)
        connector->failure = *failure;
    bool lacks_family = failure->type == ERROR_DESTINATION_IP_UNROUTABLE &&
                        backend->address.any.sa_family == AF_INET6;
    if (!lacks_family)
        route_note_backend_failure(connector->route, backend, failure);
    backend_note_failed_dial(backend, task_now(connector->owner), lacks_family);
    backend_order_remove(&connector->order, backend);
}

static enum open_phase move_on(struct connector *connector, const struct failure *failure)
{
    stream_close(connector->stream); /* first, as its TLS knows the backend's sessions */
    give_up_on(connector, connector->backend, failure);
    return dial_next(connector);
}

void connector_reject(struct connector *connector, const struct failure *failure)
{
    assert(connector->phase == OPEN_DONE);
    connector->phase = move_on(connector, failure);
    task_wake(connector->owner);
}

/* Falling back from the address that an app chose */

/* A name's DNS must not lead the daemon to this host, or past a rule for an address. */
static bool is_guarded(const struct config *config, const union address *address)
{
    union address ip = *address;
    struct endpoint endpoint = {.port = address_port(address)};
    address_set_port(&ip, 0);
    address_format(&ip, endpoint.host);
    const struct rule *rule = config_match(config, &endpoint);
    return address_is_host_only(address) || (rule_names_host(rule, endpoint.host) &&
                                             (rule->settings.deny || rule_limits_users(rule)));
}

static void add_fallbacks(struct connector *connector)
{
    size_t chosen = connector->order.count;
    backends_order_others(connector->backends, &connector->plan.pair.to, &connector->order);
    const struct backend_order order = connector->order;
    for (size_t i = chosen; i < order.count; i++) {
        if (is_guarded(connector->route->config, &order.backends[i]->address))
            backend_order_remove(&connector->order, order.backends[i]);
    }
    connector->may_fall_back = false;
}

/* Adds the name's other addresses to the order, if the chosen one is its own. True while DNS may
 * yet say so. */
static bool await_fallbacks(struct connector *connector)
{
    struct backends *set = connector->backends;
    struct host_watch *watch = &connector->fallbacks;
    if (connector->route->upstreams->io->firewall_tells_users_apart)
        return false;
    if (!watch->host)
        host_watch_endpoint(watch, set->resolver, &set->names->first_hop, connector->owner);
    if (host_lookup(watch, &(struct failure){0}) == LOOKUP_WAITING)
        return host_may_answer_soon(watch);
    if (host_has_given(watch->host, &connector->plan.pair.to))
        add_fallbacks(connector);
    return false;
}

/* Apps race IPv4 against a silent IPv6 address. Any other silent address gets half of the time. */
static void prepare_fallbacks(struct connector *connector)
{
    if (!task_due(connector->owner, connector->began + ATTEMPT_DELAY) ||
        await_fallbacks(connector) || connector->may_fall_back)
        return;
    const struct backend_order *order = &connector->order;
    size_t racing = 1;
    while (connector->plan.pair.to.any.sa_family == AF_INET6 && racing < order->count &&
           order->backends[racing]->address.any.sa_family == AF_INET)
        eyeballs_add(&connector->eyeballs, &order->backends[racing++]->address);
    allow_time(connector, racing);
}

/* An app that has connected tries no other address, whatever happens next. */
static void drop_fallbacks(struct connector *connector)
{
    connector->may_fall_back = false;
    const struct backend_order order = connector->order;
    for (size_t i = 0; i < order.count; i++) {
        if (order.backends[i] != connector->backend)
            backend_order_remove(&connector->order, order.backends[i]);
    }
}

/* The steps. Each returns the phase that follows. */

static enum open_phase await_descriptor(struct connector *connector)
{
    if (!upstreams_shed_idle(connector->route->upstreams)) {
        failure_set(&connector->failure, ERROR_CONNECTION_LIMIT_REACHED,
                    "keepwarm is out of file descriptors (LimitNOFILE, or ulimit -n)");
        return OPEN_FAILED;
    }
    task_wake(connector->owner);
    return connector->phase;
}

/* It comes here at the start, and again if the chosen address fails before DNS has answered. */
static enum open_phase order_chosen(struct connector *connector)
{
    if (!connector->resolved) {
        connector->resolved = task_now(connector->owner);
        backends_order_one(connector->backends, &connector->plan.pair.to, &connector->order);
    } else if (!task_due(connector->owner, connector->deadline) && await_fallbacks(connector)) {
        return OPEN_RESOLVING;
    }
    return dial_next(connector);
}

static enum open_phase resolve(struct connector *connector)
{
    if (connector->may_fall_back)
        return order_chosen(connector);
    struct failure failure;
    enum lookup_result result = lookup_step(&connector->lookup, connector->deadline, &failure);
    if (result == LOOKUP_WAITING)
        return OPEN_RESOLVING;
    lookup_stop(&connector->lookup);
    if (result == LOOKUP_FOUND) {
        connector->resolved = task_now(connector->owner);
        const union address *avoid =
            connector->plan.avoid.any.sa_family ? &connector->plan.avoid : NULL;
        backends_order(connector->backends, connector->resolved, avoid, &connector->order);
        return dial_next(connector);
    }
    if (!has_spare_descriptor()) {
        /* c-ares reports the lack of one as a server that can't be reached. */
        lookup_start(&connector->lookup, connector->backends, connector->plan.public_only,
                     connector->owner);
        return await_descriptor(connector);
    }
    connector->failure = failure;
    return OPEN_FAILED;
}

/* A backend that is still ejected is used only when no other can be reached. */
static enum open_phase finish(struct connector *connector)
{
    struct backend *backend = connector->backend;
    mono_t now = task_now(connector->owner);
    bool ejected = backend_is_ejected(backend, now);
    backend_note_dial(backend, now);
    for (size_t i = 0; ejected && i < connector->order.count; i++) {
        if (!backend_is_ejected(connector->order.backends[i], now)) {
            stream_close(connector->stream);
            backend_order_remove(&connector->order, backend);
            return dial_next(connector);
        }
    }
    /* A pooled connection is judged by its answers. A tunnel shows nothing more than this. */
    if (ejected || !connector->plan.pooled)
        route_note_backend_success(connector->route, backend);
    return OPEN_DONE;
}

static enum open_phase start_tls(struct connector *connector)
{
    struct route *route = connector->route;
    const struct route_settings *settings = route_settings(route);
    connector->connected = task_now(connector->owner);
    if (!connector->tls)
        return finish(connector);
    const char *name =
        settings->tls_server_name ? settings->tls_server_name : route->destination.endpoint.host;
    struct tls_sessions *sessions =
        connector->skips_sessions ? NULL : &connector->backend->sessions;
    stream_start_tls(connector->stream, route->upstreams->io->tls,
                     tls_client_new(settings->tls_context, name, connector->plan.alpn, sessions),
                     SLICE(""));
    return OPEN_HANDSHAKING;
}

static enum open_phase on_connected(struct connector *connector)
{
    const struct io *io = connector->route->upstreams->io;
    const union address *address = &connector->backend->address;
    allow_time(connector, 1);
    if (peer_is_among(connector->stream->fd, address_port(address), io->own_addresses,
                      io->own_address_count)) {
        struct failure failure;
        failure_set(&failure, ERROR_PROXY_LOOP_DETECTED,
                    "%s is keepwarm itself; set it as the app's proxy, not as its server (listen)",
                    address_format(address, (char[ADDRESS_TEXT_SIZE]){0}));
        return move_on(connector, &failure);
    }
    if (connector->plan.pooled)
        tcp_keep_alive(connector->stream->fd, route_settings(connector->route)->tcp_keepalive);
    if (!connector->backends->parent)
        return start_tls(connector);
    parent_request_start(&connector->parent, connector->backends->parent,
                         connector->ends_at_parent ? NULL : &connector->backend->name->target,
                         connector->stream, io->tls);
    return OPEN_ASKING_PARENT;
}

static enum open_phase dial(struct connector *connector)
{
    struct eyeballs *eyeballs = &connector->eyeballs;
    if (connector->may_fall_back)
        prepare_fallbacks(connector);
    enum dial_result result = eyeballs_step(eyeballs, connector->step_deadline, connector->stream);
    if (result == DIAL_WAITING)
        return OPEN_DIALING;
    if (result == DIAL_NO_DESCRIPTOR)
        return await_descriptor(connector);
    const struct backend_order tried = connector->order;
    for (size_t i = 0; i < eyeballs->started; i++) {
        struct failure failure;
        if (!eyeballs_failure(eyeballs, i, &failure))
            continue;
        if (connector->backends->parent)
            failure_blame_parent(&failure);
        give_up_on(connector, tried.backends[i], &failure);
    }
    eyeballs_stop(eyeballs);
    if (result == DIAL_FAILED)
        return connector->may_fall_back ? order_chosen(connector) : dial_next(connector);
    connector->backend = tried.backends[eyeballs->winner];
    if (connector->plan.pair.to.any.sa_family)
        drop_fallbacks(connector);
    return on_connected(connector);
}

static enum open_phase time_out(struct connector *connector, const char *what)
{
    if (!task_due(connector->owner, connector->step_deadline))
        return connector->phase;
    struct failure failure;
    failure_set(&failure, ERROR_CONNECTION_TIMEOUT, "%s took too long (connect_timeout)", what);
    return move_on(connector, &failure);
}

static enum open_phase ask_parent(struct connector *connector)
{
    struct failure failure;
    size_t limit = connector->route->config->limits.max_header_size;
    enum parse_result result =
        parent_request_step(&connector->parent, connector->stream, limit, &failure);
    if (result == PARSE_MORE)
        return time_out(connector, "the parent proxy");
    return result == PARSE_DONE ? start_tls(connector) : move_on(connector, &failure);
}

static enum open_phase handshake(struct connector *connector)
{
    ssize_t result = stream_handshake(connector->stream);
    /* In TLS 1.3 a server asks before it has shown who it is, and can refuse us only later. */
    if (result != IO_AGAIN)
        connector->was_asked_for_certificate =
            tls_client_was_asked_for_certificate(stream_ssl(connector->stream)) &&
            (result > 0 || SSL_version(stream_ssl(connector->stream)) < TLS1_3_VERSION);
    if (result > 0 || result == IO_AGAIN)
        return result > 0 ? finish(connector) : time_out(connector, "the TLS handshake");
    struct failure failure;
    tls_explain_handshake(connector->stream, result, &failure);
    if (!tls_client_offered_session(stream_ssl(connector->stream)))
        return move_on(connector, &failure);
    /* Some servers fail a handshake that they can't resume, so it gets one more try. */
    tls_sessions_clear(&connector->backend->sessions);
    connector->skips_sessions = true;
    connector->failure = failure;
    return dial_next(connector);
}

enum open_phase connector_step(struct connector *connector)
{
    if (connector->phase == OPEN_RESOLVING)
        connector->phase = resolve(connector);
    if (connector->phase == OPEN_DIALING)
        connector->phase = dial(connector);
    if (connector->phase == OPEN_ASKING_PARENT)
        connector->phase = ask_parent(connector);
    if (connector->phase == OPEN_HANDSHAKING)
        connector->phase = handshake(connector);
    return connector->phase;
}

SSL *connector_ssl(const struct connector *connector)
{
    return connector->tls ? stream_ssl(connector->stream) : NULL;
}

struct open_times connector_times(const struct connector *connector)
{
    mono_t now = task_now(connector->owner);
    mono_t resolved = connector->resolved ? connector->resolved : now;
    mono_t connected = connector->connected && connector->tls ? connector->connected : now;
    return (struct open_times){resolved - connector->began, connected - resolved, now - connected};
}
