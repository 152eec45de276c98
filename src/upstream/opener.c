#include "upstream/opener.h"

#include "http/parser.h"
#include "http/writer.h"
#include "net/tcp.h"

#define MOST_INTERIM 8

static void write_connect(struct buf *out, const struct route *route)
{
    struct endpoint target = route_target(route);
    const char *authority = endpoint_format(&target, "", (char[ENDPOINT_TEXT_SIZE]){0});
    const char *authorization = route_settings(route)->parent->authorization;
    buf_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (authorization)
        write_field(out, SLICE("Proxy-Authorization"), slice_of(authorization));
    buf_append(out, SLICE("\r\n"));
}

struct opener *opener_new(struct route *route, struct open_plan plan, struct stream *stream,
                          struct task *owner)
{
    struct opener *opener = xcalloc(1, sizeof(*opener));
    opener->route = route;
    opener->stream = stream;
    opener->plan = plan;
    opener->began = task_now(owner);
    opener->deadline = opener->began + route_settings(route)->connect_timeout;
    opener->dials_parent = route_settings(route)->parent != NULL;
    if (opener->dials_parent && plan.through_parent)
        write_connect(&opener->to_parent, route);
    struct endpoint first_hop = route_first_hop(route);
    dialer_start(&opener->dialer, route->upstreams->resolver, &first_hop,
                 plan.public_only && !opener->dials_parent, owner);
    return opener;
}

void opener_free(struct opener *opener)
{
    if (!opener)
        return;
    dialer_stop(&opener->dialer);
    buf_clear(&opener->to_parent);
    buf_clear(&opener->from_parent);
    free(opener);
}

static enum open_phase blame_parent(struct opener *opener)
{
    struct failure own = opener->failure;
    failure_set(&opener->failure, own.type, "parent proxy: %.200s (parent)", own.cause);
    opener->failure.status = 502;
    return OPEN_FAILED;
}

static enum open_phase start_tls(struct opener *opener)
{
    struct route *route = opener->route;
    const struct route_settings *settings = route_settings(route);
    opener->connected = task_now(opener->dialer.owner);
    if (!opener->plan.tls)
        return OPEN_DONE;
    const char *name =
        settings->tls_server_name ? settings->tls_server_name : route->destination.endpoint.host;
    stream_start_tls(
        opener->stream, route->upstreams->io->streams,
        tls_client_new(settings->tls_context, name, opener->plan.alpn, &route->sessions),
        SLICE(""));
    return OPEN_HANDSHAKING;
}

static enum open_phase on_connected(struct opener *opener)
{
    const struct upstreams *upstreams = opener->route->upstreams;
    opener->address = *opener->dialer.winner;
    if (peer_is_among(opener->stream->fd, upstreams->io->own_addresses,
                      upstreams->io->own_address_count)) {
        failure_set(&opener->failure, ERROR_PROXY_LOOP_DETECTED,
                    "%s is keepwarm itself; set it as the app's proxy, not as its server (listen)",
                    address_format(&opener->address, (char[ADDRESS_TEXT_SIZE]){0}));
        return OPEN_FAILED;
    }
    tcp_keep_alive(opener->stream->fd, route_settings(opener->route)->tcp_keepalive);
    return buf_len(&opener->to_parent) > 0 ? OPEN_ASKING_PARENT : start_tls(opener);
}

static enum open_phase dial(struct opener *opener)
{
    switch (dialer_step(&opener->dialer, opener->stream, &opener->failure)) {
    case DIAL_DONE:
        return on_connected(opener);
    case DIAL_FAILED:
        return opener->dials_parent ? blame_parent(opener) : OPEN_FAILED;
    case DIAL_NO_DESCRIPTOR:
        if (!upstreams_shed_idle(opener->route->upstreams)) {
            failure_set(&opener->failure, ERROR_CONNECTION_LIMIT_REACHED,
                        "keepwarm is out of file descriptors (LimitNOFILE, or ulimit -n)");
            return OPEN_FAILED;
        }
        opener->failure.type = ERROR_NONE;
        task_wake(opener->dialer.owner);
        break;
    case DIAL_WAITING:
        break;
    }
    return OPEN_DIALING;
}

static enum open_phase judge_parent_reply(struct opener *opener)
{
    struct head head;
    struct head_input input = {buf_slice(&opener->from_parent),
                               opener->route->config->limits.max_header_size, &opener->scanned};
    enum parse_result result = response_parse(&head, input, true, &opener->failure);
    if (result != PARSE_DONE)
        return result == PARSE_MORE ? OPEN_ASKING_PARENT : blame_parent(opener);
    if (head.status / 100 == 2)
        return start_tls(opener);
    if (head.status < 200 && head.status != 101 && ++opener->interim_replies <= MOST_INTERIM) {
        buf_clear(&opener->from_parent);
        return OPEN_ASKING_PARENT;
    }
    fail_as_refused_by_parent(&opener->failure, head.status);
    return OPEN_FAILED;
}

void fail_as_refused_by_parent(struct failure *failure, unsigned status)
{
    failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR,
                "the parent proxy answered %u %s%s (parent)", status, status_reason(status),
                status == 407 ? "; check its user and password" : "");
}

static enum open_phase ask_parent(struct opener *opener)
{
    ssize_t result = stream_flush(opener->stream, &opener->to_parent);
    /* A byte at a time, as whatever follows the head belongs to the tunnel. */
    while (result > 0 && (result = stream_fill(opener->stream, &opener->from_parent, 1)) > 0) {
        enum open_phase phase = judge_parent_reply(opener);
        if (phase != OPEN_ASKING_PARENT)
            return phase;
    }
    if (result == IO_AGAIN)
        return OPEN_ASKING_PARENT;
    failure_set(&opener->failure, ERROR_CONNECTION_TERMINATED, "it hung up on CONNECT");
    return blame_parent(opener);
}

static enum open_phase handshake(struct opener *opener)
{
    ssize_t result = stream_handshake(opener->stream);
    if (result > 0 || result == IO_AGAIN)
        return result > 0 ? OPEN_DONE : OPEN_HANDSHAKING;
    enum error_type type =
        result == IO_EOF ? ERROR_TLS_PROTOCOL_ERROR : stream_error_type(opener->stream);
    const char *cause = result == IO_EOF ? "the upstream hung up" : stream_error(opener->stream);
    if (type == ERROR_TLS_CERTIFICATE_ERROR)
        failure_set(&opener->failure, type,
                    "its certificate is not accepted: %s (tls.ca_file, tls.server_name)", cause);
    else
        failure_set(&opener->failure, type, "the TLS handshake failed: %s (%s)", cause,
                    opener->plan.alpn == ALPN_HTTP2 ? "scheme, tls, http_version" : "scheme, tls");
    return OPEN_FAILED;
}

static enum open_phase time_out(struct opener *opener)
{
    if (opener->phase == OPEN_DIALING) {
        dialer_time_out(&opener->dialer, &opener->failure);
        return opener->dials_parent ? blame_parent(opener) : OPEN_FAILED;
    }
    failure_set(&opener->failure, ERROR_CONNECTION_TIMEOUT, "%s took too long (connect_timeout)",
                opener->phase == OPEN_HANDSHAKING ? "the TLS handshake" : "the parent proxy");
    return OPEN_FAILED;
}

struct open_times opener_times(const struct opener *opener)
{
    mono_t now = task_now(opener->dialer.owner);
    mono_t resolved = opener->dialer.resolved ? opener->dialer.resolved : now;
    mono_t connected = opener->connected && opener->plan.tls ? opener->connected : now;
    return (struct open_times){resolved - opener->began, connected - resolved, now - connected};
}

enum open_phase opener_step(struct opener *opener)
{
    if (opener->phase == OPEN_DIALING)
        opener->phase = dial(opener);
    if (opener->phase == OPEN_ASKING_PARENT)
        opener->phase = ask_parent(opener);
    if (opener->phase == OPEN_HANDSHAKING)
        opener->phase = handshake(opener);
    if (opener->phase < OPEN_DONE && task_due(opener->dialer.owner, opener->deadline))
        opener->phase = time_out(opener);
    /* An address that connects and then fails is no better than one that refuses. */
    if (opener->phase == OPEN_FAILED && opener->plan.tls && opener->connected)
        host_report_dial(opener->dialer.dns.host, &opener->address, false);
    return opener->phase;
}
