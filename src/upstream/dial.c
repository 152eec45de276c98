#include "upstream/dial.h"

#include "net/tcp.h"
#include "upstream/call.h"

static void fail_dial(struct connection *conn)
{
    struct route *route = conn->route;
    route->counters.failed_dials++;
    route->dial_failure = conn->connector->failure;
    route->dial_failure_times = connector_times(conn->connector);
    if (conn->pool.state == CONN_SPARE) {
        route->last_failure = route->dial_failure;
        log_warn(route->upstreams->io->log, "%s: cannot open a connection: %s", route->name,
                 route->dial_failure.cause);
    }
    pool_conn_failed(connection_pool(conn), task_now(&conn->task), &conn->pool);
}

static void establish(struct connection *conn, unsigned capacity)
{
    struct route *route = conn->route;
    mono_t now = task_now(&conn->task);
    SSL *ssl = stream_ssl(&conn->stream);
    route->counters.opened++;
    route->counters.tls_resumed += ssl && SSL_session_reused(ssl);
    histogram_record(&route->counters.connect, now - conn->connector->began);
    route->tcp_round_trip = tcp_round_trip(conn->stream.fd);
    if (!conn->single_use)
        pool_route_set_dial_capacity(connection_pool(conn), &route->pool, capacity);

    conn->backend = conn->connector->backend;
    conn->use.conn = &conn->pool;
    conn->capacity = capacity;
    backend_gain_connection(conn->backend, &conn->use);
    conn->times = connector_times(conn->connector);
    host_watch_endpoint(&conn->dns, route->upstreams->resolver, &conn->backend->name->first_hop,
                        &conn->task);
    connector_free(conn->connector);
    conn->connector = NULL;
    log_debug(route->upstreams->io->log, "%s: opened a connection to %s", route->name,
              address_format(&conn->backend->address, (char[ADDRESS_TEXT_SIZE]){0}));
    pool_conn_ready(connection_pool(conn), now, &conn->pool, connection_offered_capacity(conn));
    /* An ejection during the HTTP/2 greeting has missed this connection. */
    if (conn->backend->health.state == HEALTH_EJECTED)
        connection_retire(conn, CLOSE_EJECTED);
    conn->task.run = connection_run;
    task_wake(&conn->task);
}

/* Returns how many requests the connection takes at once: 0 while it waits, or after a failure. */
static unsigned start_transport(struct connection *conn, struct failure *failure)
{
    SSL *ssl = stream_ssl(&conn->stream);
    bool required = conn->connector->plan.alpn == ALPN_HTTP2;
    bool http2 = ssl ? tls_client_chose_http2(ssl) : required;
    conn->transport = http2 ? &http2_transport : &http1_transport;
    if (http2 || !required)
        return conn->transport->start(conn, failure);
    failure_set(failure, ERROR_TLS_PROTOCOL_ERROR,
                "the upstream does not offer HTTP/2 (http_version)");
    return 0;
}

static void run(struct task *task)
{
    struct connection *conn = CONTAINER_OF(task, struct connection, task);
    if (conn->pool.state == CONN_CLOSING)
        return;
    enum open_phase phase = connector_step(conn->connector);
    if (conn->pool.state == CONN_CLOSING)
        return; /* it was itself what gave way for want of a descriptor */
    if (phase == OPEN_FAILED)
        fail_dial(conn);
    if (phase != OPEN_DONE)
        return;

    struct failure failure = {0};
    unsigned capacity = start_transport(conn, &failure);
    if (capacity > 0) {
        establish(conn, capacity);
    } else if (failure.type) {
        if (conn->session)
            conn->transport->free(conn);
        conn->dead = false;
        connector_reject(conn->connector, &failure);
    }
}

void dial_start(struct route *route, const struct pool_action *action)
{
    const struct call *call = action->lease ? call_of(action->lease) : NULL;
    bool needs_http1 = call && call->transfer.needs_http1;
    struct open_plan plan = {.pooled = true, .alpn = ALPN_HTTP1};
    if (call)
        plan.avoid = call->record.address; /* the backend that has just failed it, if any */
    if (route_may_use_http2(route) && !needs_http1)
        plan.alpn =
            route_settings(route)->http_version == HTTP_VERSION_2 ? ALPN_HTTP2 : ALPN_EITHER;

    struct connection *conn = xmalloc(sizeof(*conn));
    *conn = (struct connection){
        .route = route, .stream.fd = -1, .single_use = needs_http1 && route_may_use_http2(route)};
    TAILQ_INIT(&conn->transfers);
    route_hold(route);
    pool_conn_add(&route->upstreams->pool, &conn->pool, action);
    task_init(&conn->task, route->upstreams->io->loop, run);
    conn->connector = connector_new(route, plan, &conn->stream, &conn->task);
    task_wake(&conn->task);
}
