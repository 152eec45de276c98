#include "upstream/connection.h"

#include <assert.h>

#include "net/tcp.h"

#define BAD_STATUSES_BEFORE_REPLACING 3

bool connection_has_delivered(const struct connection *conn, uint32_t offset)
{
    return tcp_unacknowledged(conn->stream.fd) < conn->stream.written - offset;
}

void connection_note_status(struct connection *conn, unsigned status)
{
    assert(conn->pool.leases > 0);
    struct backend *backend = conn->backend;
    mono_t now = task_now(&conn->task);
    /* These may come from one node, and not from the service as a whole. */
    if (status < 502 || status > 504) {
        conn->bad_statuses = 0;
        if (!backend_is_ejected(backend, now))
            route_note_backend_success(conn->route, backend);
        return;
    }
    struct failure failure;
    failure_set(&failure, ERROR_NONE, "it answered with status %u", status);
    route_note_backend_failure(conn->route, backend, &failure);
    if (++conn->bad_statuses < BAD_STATUSES_BEFORE_REPLACING || conn->pool.retiring ||
        route_settings(conn->route)->eject_after == UNLIMITED)
        return;
    /* If the backend has answered nothing well meanwhile, and can be ejected, that is the cure. */
    if ((backend->failures < conn->bad_statuses || !backend_has_alternative(backend, now)) &&
        backend_allow_replacement(backend, now, conn->pool.born))
        connection_retire(conn, CLOSE_EJECTED);
}

/*
 * A connection to another address than its app chose ends with its first calls, so that later ones
 * go where they were sent. IPv4 in place of IPv6 is most likely the same server, and stays a while.
 */
static void retire_stand_in(struct connection *conn)
{
    const union address *chosen = &conn->pool.pair.to, *real = &conn->backend->address;
    if (!address_same_ip(chosen, real) && (chosen->any.sa_family == real->any.sa_family ||
                                           task_due(&conn->task, conn->pool.born + BACKEND_PAUSE)))
        connection_retire(conn, CLOSE_EJECTED);
}

void connection_run(struct task *task)
{
    assert(!CONTAINER_OF(task, struct connection, task)->connector);
    struct connection *conn = CONTAINER_OF(task, struct connection, task);
    if (conn->pool.state == CONN_CLOSING)
        return;
    conn->transport->run(conn);
    if (conn->dead && conn->pin)
        task_wake(conn->pin->owner);
    if (conn->pool.is_chosen)
        retire_stand_in(conn);
    else if (host_has_dropped(conn->dns.host, &conn->backend->address))
        connection_retire(conn, CLOSE_DNS_CHANGED);
}

void connection_retire(struct connection *conn, enum close_reason reason)
{
    pool_conn_retire(connection_pool(conn), &conn->pool, reason);
}

void connection_free(struct connection *conn)
{
    assert(conn->pool.state == CONN_CLOSING);
    struct route *route = conn->route;
    if (conn->session)
        conn->transport->free(conn);
    stream_close(&conn->stream);
    if (conn->backend) {
        route->counters.closed[conn->pool.retiring]++;
        log_debug(route->upstreams->io->log, "%s: closed a connection after %u requests: %s",
                  route->name, conn->pool.requests, close_reason_name(conn->pool.retiring));
        backend_lose_connection(conn->backend, &conn->use);
    }
    if (conn->pin)
        conn->pin->conn = NULL;
    connector_free(conn->connector);
    host_watch_stop(&conn->dns);
    task_cancel(&conn->task);
    free(conn);
    route_release(route);
}

unsigned route_drain(struct route *route)
{
    unsigned affected = 0;
    if (route->strays_since)
        state_changed(route->upstreams->io->state);
    route->strays_since = 0;
    for (struct pool_conn *next, *each = TAILQ_FIRST(&route->pool.conns); each; each = next) {
        next = TAILQ_NEXT(each, route_link);
        struct connection *conn = connection_of(each);
        affected += !each->retiring && !conn->connector;
        connection_retire(conn, CLOSE_DRAINED);
        /* A pin keeps using a connection that is merely retiring. */
        conn->drained = true;
        if (conn->pin)
            task_wake(conn->pin->owner);
    }
    return affected;
}

/* What transports find out */

void connection_note_close(struct connection *conn, enum close_reason reason)
{
    if (TAILQ_EMPTY(&conn->calls) && reason != CLOSE_ERROR && reason != CLOSE_TIMEOUT)
        pool_conn_closed(connection_pool(conn), task_now(&conn->task), &conn->pool, reason);
    else
        connection_retire(conn, reason);
}

void connection_note_capacity(struct connection *conn, unsigned capacity)
{
    assert(!conn->connector);
    pool_route_set_dial_capacity(&conn->route->pool, capacity);
    pool_conn_set_capacity(connection_pool(conn), task_now(&conn->task), &conn->pool, capacity);
}

void connection_note_stray(struct connection *conn, bool is_body)
{
    struct route *route = conn->route;
    connection_retire(conn, CLOSE_ERROR);
    if (is_body ? !route->sends_stray_bodies : !route->strays_since)
        state_changed(route->upstreams->io->state);
    route->sends_stray_bodies = route->sends_stray_bodies || is_body;
    if (is_body || route->strays_since)
        return;
    route_drain(route);
    route->strays_since = task_now(&conn->task);
    log_warn(route->upstreams->io->log,
             "%s: the upstream sent bytes that nobody asked for, so each client now gets its own "
             "connection",
             route->name);
}

bool connection_note_http1_required(struct connection *conn)
{
    struct route *route = conn->route;
    if (route_settings(route)->http_version == HTTP_VERSION_2)
        return false;
    if (!route->requires_http1)
        log_info(route->upstreams->io->log,
                 "%s: the upstream requires HTTP/1.1, so that is now used", route->name);
    route->requires_http1 = true;
    return true;
}
