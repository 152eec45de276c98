#include "upstream/connection.h"

#include "net/tcp.h"
#include "upstream/http1.h"
#include "upstream/http2.h"
#include "upstream/validation.h"

bool route_may_use_http2(const struct route *route)
{
    enum http_version version = route_settings(route)->http_version;
    return version == HTTP_VERSION_2 || (version == HTTP_VERSION_AUTO && route->destination.https);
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

void connection_take_hint(struct connection *conn, struct keep_alive_hint hint)
{
    if (hint.timeout_seconds > 0)
        pool_conn_hint(&conn->pool, hint.timeout_seconds * SECOND);
    /* Servers differ on whether `max` counts this response, and whether it counts down. */
    if (hint.requests_left >= 0)
        conn->hinted_responses =
            MIN(conn->hinted_responses, conn->responses + (uint64_t)hint.requests_left);
}

/* Opening */

static void fail_to_open(struct connection *conn, const struct failure *failure)
{
    struct route *route = conn->route;
    route->counters.failed_dials++;
    route->dial_failure = *failure;
    route->dial_failure_times = opener_times(conn->opener);
    if (conn->pool.state == CONN_SPARE) {
        route->last_failure = *failure;
        log_warn(route->upstreams->io->log, "%s: cannot open a connection: %s", route->name,
                 failure->cause);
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
    histogram_record(&route->counters.connect, now - conn->opener->began);
    route->tcp_round_trip = tcp_round_trip(conn->stream.fd);
    if (!conn->single_use)
        pool_route_set_dial_capacity(connection_pool(conn), &route->pool, capacity);

    conn->address = conn->opener->address;
    conn->times = opener_times(conn->opener);
    tcp_bound_retransmission(conn->stream.fd, route_settings(route)->tcp_keepalive);
    host_watch_start(&conn->dns, route->upstreams->resolver, route_first_hop(route).host,
                     &conn->task);
    host_count_connection(conn->dns.host, +1);
    opener_free(conn->opener);
    conn->opener = NULL;
    log_debug(route->upstreams->io->log, "%s: opened a connection to %s", route->name,
              address_format(&conn->address, (char[ADDRESS_TEXT_SIZE]){0}));
    pool_conn_ready(connection_pool(conn), now, &conn->pool, capacity);
}

/* Fails the opener if the peer's settings will not come. */
static void check_http2_start(struct connection *conn)
{
    struct failure *failure = &conn->opener->failure;
    if (conn->dead && conn->stream.tls &&
        stream_error_type(&conn->stream) == ERROR_TLS_ALERT_RECEIVED)
        failure_set(failure, ERROR_TLS_ALERT_RECEIVED,
                    "the TLS handshake failed: %s (tls.cert_file)", stream_error(&conn->stream));
    else if (conn->dead)
        failure_set(failure, ERROR_HTTP_PROTOCOL_ERROR,
                    "the upstream did not start an HTTP/2 session (http_version)");
    else if (task_due(&conn->task, conn->opener->deadline))
        failure_set(
            failure, ERROR_CONNECTION_TIMEOUT,
            "the upstream allowed no HTTP/2 stream in time (connect_timeout, http_version)");
}

/* An HTTP/2 connection is ready once the peer has said how many streams it takes. */
static void start_http2(struct connection *conn)
{
    if (!conn->h2) {
        conn->transport = &http2_transport;
        conn->h2 = h2_session_new(conn);
    }
    h2_session_run(conn->h2);
    unsigned capacity = h2_session_capacity(conn->h2);
    if (capacity == 0) {
        check_http2_start(conn);
        return;
    }
    establish(conn, capacity);
    /* GOAWAY right behind the greeting sends the waiters on, as it would a moment later. */
    if (conn->dead)
        connection_dropped(conn, 0, CLOSE_GOAWAY);
}

static void start_protocol(struct connection *conn)
{
    SSL *ssl = stream_ssl(&conn->stream);
    bool required = conn->opener->plan.alpn == ALPN_HTTP2;
    if (ssl ? tls_client_chose_http2(ssl) : required)
        start_http2(conn);
    else if (required)
        failure_set(&conn->opener->failure, ERROR_TLS_PROTOCOL_ERROR,
                    "the upstream does not offer HTTP/2 (http_version)");
    else
        establish(conn, 1);
}

static void go_on_opening(struct connection *conn)
{
    enum open_phase phase = opener_step(conn->opener);
    if (conn->pool.state == CONN_CLOSING)
        return; /* it was itself what gave way for want of a descriptor */
    if (phase == OPEN_DONE)
        start_protocol(conn);
    if (conn->opener && conn->opener->failure.type)
        fail_to_open(conn, &conn->opener->failure);
}

static void run(struct task *task)
{
    struct connection *conn = CONTAINER_OF(task, struct connection, task);
    if (pool_conn_is_dialing(&conn->pool))
        go_on_opening(conn);
    if (conn->opener || conn->pool.state == CONN_CLOSING)
        return;
    if (conn->h2)
        h2_session_run(conn->h2);
    else if (conn->validation)
        validation_run(conn);
    else if (TAILQ_EMPTY(&conn->transfers) && !http1_check_quiet(conn, CLOSE_UPSTREAM_CLOSED) &&
             conn->pin)
        task_wake(conn->pin->owner);
    if (host_has_dropped(conn->dns.host, &conn->address))
        connection_retire(conn, CLOSE_DNS_CHANGED);
}

void connection_dial(struct route *route, const struct pool_action *action, bool needs_http1)
{
    const struct route_settings *settings = route_settings(route);
    struct open_plan plan = {.tls = route->destination.https, .alpn = ALPN_HTTP1};
    if (route_may_use_http2(route) && !needs_http1)
        plan.alpn = settings->http_version == HTTP_VERSION_2 ? ALPN_HTTP2 : ALPN_EITHER;
    plan.through_parent = plan.tls || plan.alpn == ALPN_HTTP2 || route->rule->connect_to;

    struct connection *conn = xmalloc(sizeof(*conn));
    *conn = (struct connection){
        .route = route,
        .stream.fd = -1,
        .transport = &http1_transport,
        .single_use = needs_http1 && route_may_use_http2(route),
        .hinted_responses = UINT64_MAX,
        .ends_at_parent = settings->parent && !plan.through_parent,
        .rewritten = loop_buf(route->upstreams->io->loop),
    };
    if (conn->ends_at_parent && settings->parent->authorization)
        conn->parent_authorization = xstrdup(settings->parent->authorization);
    TAILQ_INIT(&conn->transfers);
    route_hold(route);
    pool_conn_add(&route->upstreams->pool, &conn->pool, action);
    task_init(&conn->task, route->upstreams->io->loop, run);
    conn->opener = opener_new(route, plan, &conn->stream, &conn->task);
    task_wake(&conn->task);
}

void connection_validate(struct connection *conn)
{
    if (conn->h2) {
        h2_session_ping(conn->h2);
        return;
    }
    conn->stream.readable = true; /* ask the kernel, whatever it last said */
    if (!http1_check_quiet(conn, CLOSE_VALIDATION_FAILED))
        return;
    if (route_settings(conn->route)->validate_request)
        validation_start(conn);
    else
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool, false);
}

void connection_free(struct connection *conn)
{
    struct route *route = conn->route;
    if (conn->dns.host) {
        route->counters.closed[conn->pool.retiring]++;
        host_count_connection(conn->dns.host, -1);
        log_debug(route->upstreams->io->log, "%s: closed a connection after %u requests: %s",
                  route->name, conn->pool.requests, close_reason_name(conn->pool.retiring));
    }
    validation_stop(conn);
    h2_session_free(conn->h2);
    opener_free(conn->opener);
    host_watch_stop(&conn->dns);
    stream_close(&conn->stream);
    task_cancel(&conn->task);
    buf_clear(&conn->rewritten);
    free(conn->parent_authorization);
    free(conn);
    route_release(route);
}

/* A route's connections together */

unsigned route_drain(struct route *route)
{
    unsigned affected = 0;
    for (struct pool_conn *next, *each = TAILQ_FIRST(&route->pool.conns); each; each = next) {
        next = TAILQ_NEXT(each, route_link);
        struct connection *conn = connection_of(each);
        /* A ticket that comes late may stand for a client certificate that is no longer ours. */
        if (conn->stream.tls)
            tls_client_keep_no_sessions(stream_ssl(&conn->stream));
        affected += !each->retiring && !pool_conn_is_dialing(each);
        connection_retire(conn, CLOSE_DRAINED);
    }
    return affected;
}

unsigned route_streams(const struct route *route)
{
    unsigned streams = 0;
    struct pool_conn *each;
    TAILQ_FOREACH (each, &route->pool.conns, route_link)
        streams += connection_of(each)->h2 ? each->leases : 0;
    return streams;
}

void route_each_connection(const struct route *route, connection_visitor *visit, void *context)
{
    mono_t now = route->upstreams->io->loop->now;
    struct pool_conn *each;
    TAILQ_FOREACH (each, &route->pool.conns, route_link) {
        const struct connection *conn = connection_of(each);
        const struct transfer *oldest = TAILQ_FIRST(&conn->transfers);
        bool idle = each->state == CONN_IDLE || each->state == CONN_PROBE;
        struct connection_view view = {
            .state = each->state,
            .address = conn->opener ? NULL : &conn->address,
            .http2 = conn->h2 != NULL,
            .pinned = conn->pin != NULL,
            .retiring = each->retiring != CLOSE_NONE,
            .age = now - each->born,
            .idle = idle ? now - each->idle_since : 0,
            .requests = each->requests,
            .streams = conn->h2 ? each->leases : 0,
        };
        if (oldest || conn->pin) {
            view.client = oldest ? oldest->client : conn->pin->client;
            view.held = now - (oldest ? oldest->attempt.began : conn->pin->lease.since);
        }
        visit(&view, context);
    }
}
