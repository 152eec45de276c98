#include "upstream/opener.h"

#include <assert.h>

#include "net/tcp.h"
#include "net/tls_failure.h"

struct opener *opener_new(struct route *route, struct open_plan plan, struct stream *stream,
                          struct task *owner)
{
    struct opener *opener = xcalloc(1, sizeof(*opener));
    opener->route = route;
    opener->stream = stream;
    opener->owner = owner;
    opener->plan = plan;
    opener->began = task_now(owner);
    opener->deadline = opener->began + route_settings(route)->connect_timeout;
    opener->backends = plan.address ? backends_new(route->upstreams->resolver, route->rule,
                                                   &route->destination, plan.address)
                                    : route->backends;
    opener->backends->references += !plan.address;
    opener->tls = plan.pooled && route->destination.https;
    opener->ends_at_parent = opener->backends->has_parent && plan.pooled && !opener->tls &&
                             plan.alpn != ALPN_HTTP2 && !route->rule->connect_to;
    lookup_start(&opener->lookup, opener->backends, plan.public_only, owner);
    return opener;
}

void opener_free(struct opener *opener)
{
    if (!opener)
        return;
    lookup_stop(&opener->lookup);
    dialer_stop(&opener->dialer);
    parent_request_clear(&opener->parent);
    while (opener->order.count > 0)
        backend_order_remove(&opener->order, opener->order.backends[0]);
    backends_unref(opener->backends);
    free(opener);
}

/* Moving on */

/* A backend that hangs may use half of the time that is left, if others are waiting their turn. */
static void allow_time(struct opener *opener, size_t in_use)
{
    mono_t now = task_now(opener->owner);
    opener->step_deadline = opener->deadline;
    for (size_t i = in_use; i < opener->order.count; i++) {
        if (!opener->order.backends[i]->lacks_family)
            opener->step_deadline = now + (opener->deadline - now) / 2;
    }
}

static enum open_phase dial_next(struct opener *opener)
{
    stream_close(opener->stream);
    parent_request_clear(&opener->parent);
    opener->backend = NULL;
    if (opener->order.count == 0 || task_due(opener->owner, opener->deadline)) {
        if (!opener->failure.type)
            failure_set(&opener->failure, ERROR_CONNECTION_TIMEOUT,
                        "no time was left to connect (connect_timeout)");
        return OPEN_FAILED;
    }
    opener->connected = 0;
    /* An ejected backend never races one that is in use. */
    struct backend *const *next = opener->order.backends;
    struct address_list addresses = {.count = 0};
    do
        addresses.addresses[addresses.count++] = (*next++)->address;
    while (addresses.count < opener->order.count && (*next)->health.state == HEALTH_IN_USE);
    dialer_start(&opener->dialer, &addresses, opener->owner);
    allow_time(opener, addresses.count);
    task_wake(opener->owner);
    return OPEN_DIALING;
}

static void give_up_on(struct opener *opener, struct backend *backend,
                       const struct failure *failure)
{
    /* An address of a family that this host lacks says less than one that answered. */
    if (!opener->failure.type || failure->type != ERROR_DESTINATION_IP_UNROUTABLE)
        opener->failure = *failure;
    if (backend_note_failed_dial(backend, task_now(opener->owner), failure->type))
        route_note_backend_failure(opener->route, backend);
    backend_order_remove(&opener->order, backend);
}

static enum open_phase move_on(struct opener *opener, const struct failure *failure)
{
    stream_close(opener->stream); /* first, as its TLS knows the backend's sessions */
    give_up_on(opener, opener->backend, failure);
    return dial_next(opener);
}

void opener_reject(struct opener *opener, const struct failure *failure)
{
    assert(opener->phase == OPEN_DONE);
    opener->phase = move_on(opener, failure);
    task_wake(opener->owner);
}

/* The steps. Each returns the phase that follows. */

static enum open_phase await_descriptor(struct opener *opener)
{
    if (!upstreams_shed_idle(opener->route->upstreams)) {
        failure_set(&opener->failure, ERROR_CONNECTION_LIMIT_REACHED,
                    "keepwarm is out of file descriptors (LimitNOFILE, or ulimit -n)");
        return OPEN_FAILED;
    }
    task_wake(opener->owner);
    return opener->phase;
}

static enum open_phase resolve(struct opener *opener)
{
    struct failure failure;
    enum lookup_result result = lookup_step(&opener->lookup, opener->deadline, &failure);
    if (result == LOOKUP_WAITING)
        return OPEN_RESOLVING;
    lookup_stop(&opener->lookup);
    if (result == LOOKUP_FOUND) {
        opener->resolved = task_now(opener->owner);
        const union address *avoid = opener->plan.avoid.any.sa_family ? &opener->plan.avoid : NULL;
        backends_order(opener->backends, opener->resolved, avoid, &opener->order);
        return dial_next(opener);
    }
    if (!has_spare_descriptor()) {
        /* c-ares reports the lack of one as a server that can't be reached. */
        lookup_start(&opener->lookup, opener->backends, opener->plan.public_only, opener->owner);
        return await_descriptor(opener);
    }
    opener->failure = failure;
    return OPEN_FAILED;
}

/* A backend that is still ejected is used only when no other can be reached. */
static enum open_phase finish(struct opener *opener)
{
    struct backend *backend = opener->backend;
    bool ejected = backend->health.state == HEALTH_EJECTED;
    backend_note_dial(backend);
    for (size_t i = 0; ejected && i < opener->order.count; i++) {
        if (opener->order.backends[i]->health.state == HEALTH_IN_USE) {
            stream_close(opener->stream);
            backend_order_remove(&opener->order, backend);
            return dial_next(opener);
        }
    }
    /* A pooled connection is judged by its answers. A tunnel shows nothing more than this. */
    if (ejected || !opener->plan.pooled)
        route_note_backend_success(opener->route, backend);
    return OPEN_DONE;
}

static enum open_phase start_tls(struct opener *opener)
{
    struct route *route = opener->route;
    const struct route_settings *settings = route_settings(route);
    opener->connected = task_now(opener->owner);
    if (!opener->tls)
        return finish(opener);
    const char *name =
        settings->tls_server_name ? settings->tls_server_name : route->destination.endpoint.host;
    struct tls_sessions *sessions = opener->skips_sessions ? NULL : &opener->backend->sessions;
    stream_start_tls(opener->stream, route->upstreams->io->streams,
                     tls_client_new(settings->tls_context, name, opener->plan.alpn, sessions),
                     SLICE(""));
    return OPEN_HANDSHAKING;
}

static enum open_phase on_connected(struct opener *opener)
{
    const struct io *io = opener->route->upstreams->io;
    const union address *address = &opener->backend->address;
    allow_time(opener, 1);
    if (peer_is_among(opener->stream->fd, address_port(address), io->own_addresses,
                      io->own_address_count)) {
        struct failure failure;
        failure_set(&failure, ERROR_PROXY_LOOP_DETECTED,
                    "%s is keepwarm itself; set it as the app's proxy, not as its server (listen)",
                    address_format(address, (char[ADDRESS_TEXT_SIZE]){0}));
        return move_on(opener, &failure);
    }
    if (opener->plan.pooled)
        tcp_keep_alive(opener->stream->fd, route_settings(opener->route)->tcp_keepalive);
    if (!opener->backends->has_parent || opener->ends_at_parent)
        return start_tls(opener);
    parent_request_start(&opener->parent, opener->backend->name);
    return OPEN_ASKING_PARENT;
}

static enum open_phase dial(struct opener *opener)
{
    struct dialer *dialer = &opener->dialer;
    enum dial_result result = dialer_step(dialer, opener->step_deadline, opener->stream);
    if (result == DIAL_WAITING)
        return OPEN_DIALING;
    if (result == DIAL_NO_DESCRIPTOR)
        return await_descriptor(opener);
    const struct backend_order tried = opener->order;
    for (size_t i = 0; i < dialer->started; i++) {
        struct failure failure;
        if (!dialer_failure(dialer, i, &failure))
            continue;
        if (opener->backends->has_parent)
            failure_blame_parent(&failure);
        give_up_on(opener, tried.backends[i], &failure);
    }
    dialer_stop(dialer);
    if (result == DIAL_FAILED)
        return dial_next(opener);
    opener->backend = tried.backends[dialer->winner];
    return on_connected(opener);
}

static enum open_phase time_out(struct opener *opener, const char *what)
{
    if (!task_due(opener->owner, opener->step_deadline))
        return opener->phase;
    struct failure failure;
    failure_set(&failure, ERROR_CONNECTION_TIMEOUT, "%s took too long (connect_timeout)", what);
    return move_on(opener, &failure);
}

static enum open_phase ask_parent(struct opener *opener)
{
    struct failure failure;
    size_t limit = opener->route->config->limits.max_header_size;
    enum parse_result result =
        parent_request_step(&opener->parent, opener->stream, limit, &failure);
    if (result == PARSE_MORE)
        return time_out(opener, "the parent proxy");
    return result == PARSE_DONE ? start_tls(opener) : move_on(opener, &failure);
}

static enum open_phase handshake(struct opener *opener)
{
    ssize_t result = stream_handshake(opener->stream);
    if (result > 0 || result == IO_AGAIN)
        return result > 0 ? finish(opener) : time_out(opener, "the TLS handshake");
    struct failure failure;
    tls_explain_handshake(opener->stream, result, &failure);
    if (!tls_client_offered_session(stream_ssl(opener->stream)))
        return move_on(opener, &failure);
    /* Some servers fail a handshake that they can't resume, so it gets one more try. */
    tls_sessions_clear(&opener->backend->sessions);
    opener->skips_sessions = true;
    opener->failure = failure;
    return dial_next(opener);
}

enum open_phase opener_step(struct opener *opener)
{
    if (opener->phase == OPEN_RESOLVING)
        opener->phase = resolve(opener);
    if (opener->phase == OPEN_DIALING)
        opener->phase = dial(opener);
    if (opener->phase == OPEN_ASKING_PARENT)
        opener->phase = ask_parent(opener);
    if (opener->phase == OPEN_HANDSHAKING)
        opener->phase = handshake(opener);
    return opener->phase;
}

struct open_times opener_times(const struct opener *opener)
{
    mono_t now = task_now(opener->owner);
    mono_t resolved = opener->resolved ? opener->resolved : now;
    mono_t connected = opener->connected && opener->tls ? opener->connected : now;
    return (struct open_times){resolved - opener->began, connected - resolved, now - connected};
}
