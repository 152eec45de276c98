#include "upstream/view.h"

#include "upstream/call.h"

static unsigned streams_of(const struct connection *conn)
{
    return conn->backend && conn->transport->kind == KIND_HTTP2 ? conn->pool.leases : 0;
}

unsigned route_streams(const struct route *route)
{
    unsigned streams = 0;
    struct pool_conn *each;
    TAILQ_FOREACH (each, &route->pool.conns, route_link)
        streams += streams_of(connection_of(each));
    return streams;
}

void route_each_connection(const struct route *route, connection_visitor *visit, void *context)
{
    mono_t now = route->upstreams->io->loop->now;
    struct pool_conn *each;
    TAILQ_FOREACH (each, &route->pool.conns, route_link) {
        const struct connection *conn = connection_of(each);
        const struct call *oldest = TAILQ_FIRST(&conn->calls);
        bool idle = pool_conn_is_idle(each);
        struct connection_view view = {
            .state = each->state,
            .address = conn->backend ? &conn->backend->address : NULL,
            .http2 = conn->backend && conn->transport->kind == KIND_HTTP2,
            .pinned = conn->pin != NULL,
            .retiring = each->retiring != CLOSE_NONE,
            .age = now - each->born,
            .idle = idle ? now - each->idle_since : 0,
            .requests = each->requests,
            .streams = streams_of(conn),
        };
        if (oldest || (conn->pin && conn->pin->client)) {
            view.client = oldest ? oldest->plan.client : conn->pin->client;
            view.held = now - (oldest ? oldest->attempt.began : conn->pin->lease.since);
        }
        visit(&view, context);
    }
}

void route_each_call(const struct route *route, call_visitor *visit, void *context)
{
    mono_t now = route->upstreams->io->loop->now;
    const struct call *call;
    TAILQ_FOREACH (call, &route->calls, link) {
        struct call_view view = {PHASE_WAITING, now - call->asked_at, call->plan.client};
        if (call->state == CALL_ACTIVE) {
            view.phase = call->attempt.status         ? PHASE_RELAYING
                         : call_awaits_upstream(call) ? PHASE_AWAITING
                                                      : PHASE_SENDING;
            view.elapsed = now - call->attempt.began;
        }
        visit(&view, context);
    }
}

void route_each_backend(const struct route *route, backend_visitor *visit, void *context)
{
    FOR_EACH_BACKEND (backend, route->backends) {
        struct backend_view view = {
            .ejected = backend->ejected, .failures = backend->failures, .penalty = BACKEND_PAUSE};
        if (route->backends->parent && route->backends->name_count > 1)
            endpoint_format(&backend->name->target, "", view.address);
        else
            address_format(&backend->address, view.address);
        if (route->rule->connect_to_count > 0)
            endpoint_format(&backend->name->target, "", view.name);
        if (backend->last_failure.cause[0])
            view.last_failure = backend->last_failure.cause;
        const struct backend_use *use;
        LIST_FOREACH (use, &backend->connections, link) {
            view.available += pool_conn_is_idle(use->conn);
            view.leased += use->conn->leases > 0 || use->conn->state == CONN_VALIDATING;
        }
        visit(&view, context);
    }
}
