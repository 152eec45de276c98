#include "upstream/connection.h"

#include <assert.h>

#include "net/tcp.h"
#include "upstream/wire_log.h"

bool connection_begin(struct connection *conn, struct transfer *transfer, bool reused,
                      duration_t idled)
{
    assert(!conn->connector && !transfer->attempt.conn);
    mono_t now = task_now(transfer->owner);
    transfer->attempt = (struct attempt){.conn = conn,
                                         .reused = reused,
                                         .conn_idled = idled,
                                         .began = now,
                                         .active_at = now,
                                         .offset = conn->stream.written};
    if (conn->dead || !conn->transport->begin(transfer)) {
        transfer->attempt.conn = NULL;
        return false;
    }
    TAILQ_INSERT_TAIL(&conn->transfers, transfer, link);
    wire_log_request(conn->route, &transfer->request);
    return true;
}

enum close_reason connection_end(struct connection *conn, struct transfer *transfer)
{
    assert(transfer->attempt.conn == conn);
    TAILQ_REMOVE(&conn->transfers, transfer, link);
    enum close_reason obstacle = conn->transport->end(transfer);
    transfer->attempt.conn = NULL;
    return obstacle;
}

bool connection_has_delivered(const struct connection *conn, uint32_t offset)
{
    return tcp_unacknowledged(conn->stream.fd) < conn->stream.written - offset;
}

unsigned connection_offered_capacity(const struct connection *conn)
{
    return conn->backend->health.state == HEALTH_IN_USE ? conn->capacity : 1;
}

void connection_set_capacity(struct connection *conn, unsigned capacity)
{
    conn->capacity = capacity;
    if (conn->pool.capacity != connection_offered_capacity(conn))
        pool_conn_set_capacity(connection_pool(conn), &conn->pool,
                               connection_offered_capacity(conn));
}

void connection_note_status(struct connection *conn, unsigned status)
{
    struct backend *backend = conn->backend;
    mono_t now = task_now(&conn->task);
    bool bad = status_is_bad(status);
    if (bad)
        route_note_backend_failure(conn->route, backend);
    else if (backend->health.state != HEALTH_EJECTED)
        route_note_backend_success(conn->route, backend);
    connection_set_capacity(conn, conn->capacity);
    if (conn->pool.retiring || route_settings(conn->route)->eject_after == UNLIMITED ||
        !health_note_status(&backend->health, now, &conn->statuses, conn->pool.born, bad))
        return;
    /* If the backend has answered nothing well meanwhile, and can be ejected, that is the cure. */
    if (backend->health.failures < conn->statuses.bad || !backend_has_alternative(backend, now))
        connection_retire(conn, CLOSE_EJECTED);
}

void connection_run(struct task *task)
{
    struct connection *conn = CONTAINER_OF(task, struct connection, task);
    if (conn->pool.state == CONN_CLOSING)
        return;
    conn->transport->run(conn);
    if (conn->dead && conn->pin)
        task_wake(conn->pin->owner);
    if (host_has_dropped(conn->dns.host, &conn->backend->address))
        connection_retire(conn, CLOSE_DNS_CHANGED);
}

void connection_retire(struct connection *conn, enum close_reason reason)
{
    pool_conn_retire(connection_pool(conn), &conn->pool, reason);
}

void connection_dropped(struct connection *conn, duration_t age, enum close_reason reason)
{
    /* A pinned or draining connection's idle age says nothing about the pool's. */
    if (!conn->pool.retiring)
        pool_conn_dropped(connection_pool(conn), task_now(&conn->task), &conn->pool, age, reason);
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
    connector_free(conn->connector);
    host_watch_stop(&conn->dns);
    task_cancel(&conn->task);
    free(conn);
    route_release(route);
}

unsigned route_drain(struct route *route)
{
    unsigned affected = 0;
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
