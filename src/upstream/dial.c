#include "upstream/dial.h"

#include <assert.h>

#include "net/tcp.h"
#include "upstream/connection.h"
#include "upstream/waiter.h"

static void report_handshake(const struct connection *conn, bool failed, bool asked)
{
    conn->route->handshake = (struct handshake_report){.at = task_now(&conn->task),
                                                       .chosen = conn->connector->plan.pair.to,
                                                       .failed = failed,
                                                       .asked_for_certificate = asked};
}

static void note_certificate_request(struct connection *conn, SSL *ssl)
{
    const struct route_settings *settings = route_settings(conn->route);
    struct backend *backend = conn->connector->backend;
    /* A server asks for nothing when it resumes a session. */
    if (!SSL_session_reused(ssl))
        backend->asks_for_certificate = conn->connector->was_asked_for_certificate;
    conn->was_asked_for_certificate = backend->asks_for_certificate;
    report_handshake(conn, false, conn->was_asked_for_certificate);
    /* So the next handshake must be a full one, to show whether it still asks. */
    if (conn->was_asked_for_certificate && settings->intercept == INTERCEPT_ON &&
        !settings->tls.cert_file) {
        tls_client_keep_no_sessions(ssl);
        tls_sessions_clear(&backend->sessions);
    }
}

/* Handshakes this close together may all be slow for one passing reason. */
#define HANDSHAKE_BURST (10 * SECOND)

static void fail_dial(struct connection *conn)
{
    struct route *route = conn->route;
    route->counters.failed_dials++;
    if (conn->connector->tls && conn->connector->connected)
        report_handshake(conn, true, conn->connector->was_asked_for_certificate);
    route->dial_failure = conn->connector->failure;
    route->dial_failure_times = connector_times(conn->connector);
    if (conn->pool.state == CONN_SPARE) {
        route->last_failure = route->dial_failure;
        log_warn(route->upstreams->io->log, "%s: cannot open a connection: %s", route->name,
                 route->dial_failure.cause);
    }
    pool_conn_failed(connection_pool(conn), task_now(&conn->task), &conn->pool);
}

/*
 * A slow one moves the estimate little, and a burst of them only once. Otherwise a lost packet or a
 * busy moment would count for every later reuse.
 */
static void note_handshake(struct route *route, mono_t now, struct open_times times, const SSL *ssl)
{
    /* An app has no session to resume, and before TLS 1.3 that costs it one more round trip. */
    bool shortened = ssl && SSL_session_reused(ssl) && SSL_version(ssl) < TLS1_3_VERSION;
    duration_t time = times.connecting + (shortened ? 2 : 1) * times.tls;
    duration_t known = route->handshake_time;
    if (known > 0 && time > known && now - route->handshake_noted < HANDSHAKE_BURST)
        return;
    route->handshake_time = known > 0 ? MIN(time, known + known / 4 + 1) : time;
    route->handshake_noted = now;
}

static void establish(struct connection *conn, unsigned capacity)
{
    struct route *route = conn->route;
    mono_t now = task_now(&conn->task);
    SSL *ssl = connector_ssl(conn->connector);
    route->counters.opened++;
    route->counters.tls_resumed += ssl && SSL_session_reused(ssl);
    histogram_record(&route->counters.connect, now - conn->connector->began);
    note_handshake(route, now, connector_times(conn->connector), ssl);
    if (ssl)
        note_certificate_request(conn, ssl);
    route->tcp_round_trip = tcp_round_trip(conn->stream.fd);
    conn->has_retransmitted = tcp_has_retransmitted(conn->stream.fd);
    if (conn->pool.kinds == KIND_HTTP2) {
        pool_route_set_dial_capacity(&route->pool, capacity);
        route->offers_http2 = conn->transport->kind == KIND_HTTP2;
        route->offer_seen_at = now;
    }

    conn->backend = conn->connector->backend;
    conn->use.conn = &conn->pool;
    backend_gain_connection(conn->backend, &conn->use);
    conn->times = connector_times(conn->connector);
    host_watch_endpoint(&conn->dns, route->upstreams->resolver, &conn->backend->name->first_hop,
                        &conn->task);
    connector_free(conn->connector);
    conn->connector = NULL;
    log_debug(route->upstreams->io->log, "%s: opened a connection to %s", route->name,
              address_format(&conn->backend->address, (char[ADDRESS_TEXT_SIZE]){0}));
    const struct address_pair pair = {conn->backend->address, tcp_local_address(conn->stream.fd)};
    pool_conn_ready(connection_pool(conn), now, &conn->pool, conn->transport->kind, capacity,
                    &pair);
    /* An ejection during the HTTP/2 greeting has missed this connection. */
    if (backend_is_ejected(conn->backend, now))
        connection_retire(conn, CLOSE_EJECTED);
    conn->task.run = connection_run;
    task_wake(&conn->task);
}

/* Returns how many requests the connection takes at once: 0 while it waits, or after a failure. */
static unsigned start_transport(struct connection *conn, struct failure *failure)
{
    SSL *ssl = connector_ssl(conn->connector);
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

static struct open_plan plan_for(const struct connection *conn, const struct waiter *waiter)
{
    struct open_plan plan = {.pooled = true, .alpn = ALPN_HTTP1, .pair = conn->pool.pair};
    if (conn->pool.kinds == KIND_HTTP2 && route_may_use_http2(conn->route))
        plan.alpn =
            route_settings(conn->route)->http_version == HTTP_VERSION_2 ? ALPN_HTTP2 : ALPN_EITHER;
    if (waiter && waiter->avoid)
        plan.avoid = *waiter->avoid;
    plan.spent = waiter ? waiter->spent : 0;
    return plan;
}

void dial_start(struct route *route, const struct pool_action *action)
{
    assert(action->verb == POOL_DIAL);
    struct connection *conn = xmalloc(sizeof(*conn));
    *conn = (struct connection){.route = route, .stream.fd = -1};
    TAILQ_INIT(&conn->calls);
    route_hold(route);
    pool_conn_add(&route->upstreams->pool, &conn->pool, action);
    task_init(&conn->task, route->upstreams->io->loop, run);
    const struct waiter *waiter = action->lease ? waiter_of(action->lease) : NULL;
    struct open_plan plan = plan_for(conn, waiter);
    conn->is_preconnected = waiter && waiter->is_preconnect;
    conn->connector = connector_new(route, plan, &conn->stream, &conn->task);
    task_wake(&conn->task);
}
