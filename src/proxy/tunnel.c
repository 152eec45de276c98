#include "proxy/tunnel.h"

#include "net/tcp.h"
#include "proxy/guard.h"
#include "proxy/presence.h"
#include "proxy/protocol.h"
#include "proxy/reply.h"
#include "upstream/connector.h"

#define READ_SIZE (32 * KIB)
/* A read of this much is taken for bulk. Less is cheaper to copy than to splice. */
#define WORTH_SPLICING (16 * KIB)
/* With more at once, the socket's buffer grows to tens of MiB, which a slow reader fills. */
#define SPLICE_SIZE (256 * KIB)
/* Several round trips, in which the upstream can take the last bytes of a closed client. */
#define AFTER_CLIENT_CLOSED SECOND

enum tunnel_state {
    TUNNEL_DIALING,
    TUNNEL_TENTATIVE, /* held and silent, so not yet counted or logged */
    TUNNEL_OPEN,
};

enum flow_state {
    FLOW_HELD,
    FLOW_OPEN,
    FLOW_ENDING, /* the source has ended, and the sink has yet to be told */
    FLOW_ENDED,
    FLOW_REFUSED, /* the sink takes no more; what it sent before that is still relayed */
    FLOW_BROKEN,  /* the source has failed, and all that it sent has been relayed */
};

/* One direction. It reads only once it has written all that it holds. */
struct flow {
    enum flow_state state;
    struct stream *source, *sink;
    struct buf *buf;
    struct pipe *pipe; /* only while it holds bytes */
    bool bulk;
};

struct tunnel {
    struct client *client;
    struct route *route;
    enum tunnel_state state;
    enum tunnel_reason reason;
    struct connector *connector; /* while dialing */
    bool owes_answer, is_upgrade;
    enum protocol protocol; /* by the app's first bytes, once those have been sent */
    mono_t keep_alive_at;   /* NEVER once the probes are on */
    struct stream upstream;
    struct flow up, down;
    struct access_entry access;
    struct call_record record;
};

/* Starting */

/* Takes over a hold on the route. */
static struct tunnel *tunnel_new(struct client *client, struct route *route)
{
    assert(!client->tunnel);
    struct tunnel *tunnel = xmalloc(sizeof(*tunnel));
    *tunnel = (struct tunnel){
        .client = client,
        .route = route,
        .reason = tunnel_usual_reason(route->rule),
        .keep_alive_at = NEVER,
        .upstream.fd = -1,
        .up = {.state = FLOW_HELD,
               .source = &client->stream,
               .sink = &tunnel->upstream,
               .buf = &client->input},
        .down = {.state = FLOW_OPEN,
                 .source = &tunnel->upstream,
                 .sink = &client->stream,
                 .buf = &client->output},
        .record.first_byte = -1,
    };
    return client->tunnel = tunnel;
}

static void count_as_open(struct tunnel *tunnel)
{
    tunnel->state = TUNNEL_OPEN;
    tunnel->route->counters.tunnels++;
    tunnel->route->counters.opaque_tunnels += !tunnel->is_upgrade;
    if (!tunnel->is_upgrade) {
        duration_t connecting = tunnel->record.opening.connecting;
        tunnel->route->counters.tunnelled[tunnel->reason]++;
        tunnel->route->counters.tunnel_connect_time += (uint64_t)connecting;
        apps_count_tunnel(&client_proxy(tunnel->client)->apps, &tunnel->client->peer, tunnel->route,
                          tunnel->reason, connecting);
    }
    tunnel->route->tunnels_open++;
}

void tunnel_release(struct tunnel *tunnel)
{
    assert(tunnel->up.state == FLOW_HELD);
    tunnel->up.state = FLOW_OPEN;
    if (tunnel->state == TUNNEL_TENTATIVE)
        count_as_open(tunnel);
    client_enter(tunnel->client, CLIENT_IN_TUNNEL);
}

void tunnel_release_for(struct tunnel *tunnel, enum tunnel_reason reason)
{
    tunnel->reason = reason;
    tunnel_release(tunnel);
}

struct tunnel *tunnel_start(struct client *client, const struct target *target,
                            bool answers_connect)
{
    struct tunnel *tunnel = tunnel_new(client, target_acquire_route(target, client));
    struct open_plan plan = {.public_only = target->public_only};
    if (target->pair)
        plan.pair = *target->pair;
    tunnel->connector = connector_new(tunnel->route, plan, &tunnel->upstream, &client->task);
    tunnel->owes_answer = answers_connect;
    access_begin(&tunnel->access, client, NULL, target);
    return tunnel;
}

void tunnel_upgrade(struct client *client, struct call *call, struct access_entry *access)
{
    assert(client->state == CLIENT_IN_EXCHANGE);
    route_hold(call->plan.route);
    struct tunnel *tunnel = tunnel_new(client, call->plan.route);
    call->attempt.conn->transport->take_stream(call, &tunnel->upstream, &client->output);
    tunnel->is_upgrade = true;
    tunnel->protocol = PROTOCOL_OTHER;
    tunnel->state = TUNNEL_TENTATIVE;
    tunnel->record = call->record;
    tunnel->record.sent = true;
    tunnel->access = *access;
    *access = (struct access_entry){0};
    tunnel_release(tunnel);
}

bool tunnel_owes_answer(const struct tunnel *tunnel)
{
    return tunnel->owes_answer;
}

bool tunnel_is_open(const struct tunnel *tunnel)
{
    return tunnel->state == TUNNEL_OPEN;
}

uid_t tunnel_upstream_user(const struct tunnel *tunnel)
{
    return tunnel->state == TUNNEL_DIALING ? UNKNOWN_USER : peer_user(tunnel->upstream.fd);
}

void proxy_each_tunnel(const struct proxy *proxy, tunnel_visitor *visit, void *context)
{
    const struct client *client;
    LIST_FOREACH (client, &proxy->clients, link) {
        const struct tunnel *tunnel = client->tunnel;
        if (tunnel)
            visit(&(struct tunnel_view){tunnel->route, &client->address,
                                        proxy->io->loop->now - tunnel->access.began},
                  context);
    }
}

/* Ending */

static void give_back_pipe(struct tunnel *tunnel, struct flow *flow)
{
    if (flow->pipe)
        pipe_give(&client_proxy(tunnel->client)->io->pipes, flow->pipe);
    flow->pipe = NULL;
}

void tunnel_discard(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    tunnel->client->tunnel = NULL;
    tunnel->route->tunnels_open -= tunnel->state == TUNNEL_OPEN;
    give_back_pipe(tunnel, &tunnel->up);
    give_back_pipe(tunnel, &tunnel->down);
    connector_free(tunnel->connector);
    stream_close(&tunnel->upstream);
    buf_clear(&tunnel->access.request);
    route_release(tunnel->route);
    free(tunnel);
}

static void log_and_free(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_TENTATIVE)
        access_end(&tunnel->access, tunnel->client, tunnel->route, &tunnel->record);
    tunnel_discard(tunnel);
}

void tunnel_abort(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    stream_abort(&tunnel->upstream);
    log_and_free(tunnel);
    buf_clear(&client->output);
    client_finish(client, END_RESET);
}

static bool is_unnoticed(const struct tunnel *tunnel)
{
    return tunnel->up.state == FLOW_HELD && tunnel->state != TUNNEL_OPEN && !tunnel->owes_answer;
}

static void report(struct tunnel *tunnel, const struct failure *failure)
{
    struct client *client = tunnel->client;
    route_note_failure(tunnel->route, failure);
    tunnel->access.error = failure->type;
    if (tunnel->state == TUNNEL_DIALING)
        tunnel->access.status = failure->status;
    if (!tunnel->owes_answer) {
        tunnel_abort(tunnel);
        return;
    }
    reply_write_failure(client, tunnel->route, failure, (struct reply_style){0});
    log_and_free(tunnel);
    client_finish(client, END_LINGER);
}

static enum protocol carried(const struct tunnel *tunnel)
{
    return tunnel->protocol ? tunnel->protocol : protocol_of(buf_slice(&tunnel->client->input));
}

static bool check_still_allowed(struct tunnel *tunnel, struct failure *failure)
{
    const struct route *route = tunnel->route;
    /* Only a request's port can differ from its route's, through `scheme`. */
    struct endpoint asked = tunnel->is_upgrade ? route_asked(route) : route->destination.endpoint;
    struct target target;
    target_of_connection(&target, tunnel->client, &asked);
    if (!guard_tunnel(tunnel->client, &target, failure))
        return false;
    if (target.rule->settings.scheme == SCHEME_HTTPS && tunnel->up.state == FLOW_OPEN &&
        protocol_is_plain_http(carried(tunnel)))
        return denied(failure, "an open tunnel may carry plain HTTP, which now needs TLS (scheme)");
    fail_as_host_only(failure);
    return !target.public_only || tunnel->state == TUNNEL_DIALING ||
           !address_is_host_only(&tunnel->record.address);
}

void tunnel_reconsider(struct tunnel *tunnel)
{
    struct failure failure;
    if (!check_still_allowed(tunnel, &failure))
        report(tunnel, &failure);
}

/* Running */

/* Going direct, an app that gave up during the dial would have sent nothing. */
static bool ask_if_client_gave_up(struct tunnel *tunnel)
{
    struct presence presence = {0};
    if (route_settings(tunnel->route)->abandoned_writes != ABANDONED_SEND &&
        !presence_is_too_early_to_doubt(tunnel->client))
        presence_ask(&presence, tunnel->client, false);
    if (presence.state != PRESENCE_GAVE_UP)
        return false;
    /* The time of an ordinary dial is not time that it waited. */
    const struct connector *connector = tunnel->connector;
    duration_t took = task_now(connector->owner) - connector->began;
    return connector->phase != OPEN_DONE || took >= LONGEST_ORDINARY_DIAL ||
           tcp_has_retransmitted(tunnel->upstream.fd) ||
           presence_longest_wait(tunnel->client) - took > AT_ONCE;
}

/* What came during the dial is still in the socket. */
static bool read_past_hello(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    if (stream_peek(&client->stream) > 0)
        client_read(client, READ_SIZE, false);
    return buf_len(&client->input) > 0 && carried(tunnel) != PROTOCOL_TLS;
}

static bool dial(struct tunnel *tunnel)
{
    struct connector *connector = tunnel->connector;
    enum open_phase phase = connector_step(connector);
    tunnel->record.opening = connector_times(connector);
    if (phase == OPEN_FAILED && is_unnoticed(tunnel)) {
        tunnel_discard(tunnel);
    } else if ((phase == OPEN_FAILED || phase == OPEN_DONE) && ask_if_client_gave_up(tunnel)) {
        if (phase == OPEN_FAILED)
            route_note_failure(tunnel->route, &connector->failure);
        tunnel->route->counters.abandoned += read_past_hello(tunnel);
        tunnel_abort(tunnel);
    } else if (phase == OPEN_FAILED) {
        report(tunnel, &connector->failure);
    } else if (phase == OPEN_DONE) {
        if (tunnel->owes_answer)
            reply_write_established(tunnel->client);
        tunnel->owes_answer = false;
        tunnel->keep_alive_at = task_now(&tunnel->client->task) + KEEP_ALIVE_AFTER;
        tunnel->access.status = 200;
        tunnel->record.address = connector->backend->address;
        connector_free(connector);
        tunnel->connector = NULL;
        tunnel->state = TUNNEL_TENTATIVE;
        if (tunnel->up.state != FLOW_HELD)
            count_as_open(tunnel);
    }
    return phase == OPEN_FAILED || phase == OPEN_DONE;
}

/* True once the flow holds nothing. */
static bool flush(struct tunnel *tunnel, struct flow *flow)
{
    if (!tunnel->protocol && flow == &tunnel->up && buf_len(flow->buf) > 0)
        tunnel->protocol = carried(tunnel) ? carried(tunnel) : PROTOCOL_HTTP1;
    ssize_t result =
        flow->pipe ? pipe_flush(flow->pipe, flow->sink) : stream_flush(flow->sink, flow->buf);
    if (result == IO_AGAIN)
        return false;
    give_back_pipe(tunnel, flow);
    if (result == IO_ERROR) {
        buf_clear(flow->buf);
        flow->state = FLOW_REFUSED;
    }
    return result > 0;
}

static ssize_t fill(struct tunnel *tunnel, struct flow *flow)
{
    struct stream *source = flow->source;
    if (flow->bulk && flow == &tunnel->down)
        stream_pace(flow->sink);
    if (flow->bulk && stream_may_have_input(source))
        flow->pipe = pipe_take(&client_proxy(tunnel->client)->io->pipes);
    ssize_t len = flow->pipe ? pipe_fill(flow->pipe, source, SPLICE_SIZE)
                             : stream_fill(source, flow->buf, READ_SIZE);
    if (len > 0)
        flow->bulk = (size_t)len >= WORTH_SPLICING && !source->tls && !flow->sink->tls &&
                     tunnel->up.state != FLOW_HELD;
    else
        give_back_pipe(tunnel, flow);
    return len;
}

/* Takes one direction a step further. True if it read, and so may have more to read. */
static bool pump(struct tunnel *tunnel, struct flow *flow, const struct flow *other)
{
    if ((flow->state != FLOW_OPEN && flow->state != FLOW_ENDING) || !flush(tunnel, flow))
        return false;
    if (flow->state == FLOW_OPEN) {
        ssize_t len = fill(tunnel, flow);
        if (len == IO_AGAIN)
            return false;
        /* The source's FIN has come, so ours can share a packet with the last bytes. */
        if (flow->source->hung_up && len > 0 && len < (ssize_t)WORTH_SPLICING)
            stream_cork(flow->sink, true);
        if (len <= 0)
            flow->state = len == IO_EOF ? FLOW_ENDING : FLOW_BROKEN;
        else
            flush(tunnel, flow);
        *(flow == &tunnel->up ? &tunnel->access.bytes_in : &tunnel->access.bytes_out) +=
            (uint64_t)MAX(len, 0);
        if (len > 0 && tunnel->state == TUNNEL_TENTATIVE)
            count_as_open(tunnel);
        if (len > 0 || is_unnoticed(tunnel))
            return true;
    }
    /* The last end is told by the close. */
    if (flow->state == FLOW_ENDING && (other->state == FLOW_ENDED || stream_shutdown(flow->sink)))
        flow->state = FLOW_ENDED;
    return false;
}

static bool is_over(const struct flow *flow)
{
    return flow->state == FLOW_ENDED || flow->state == FLOW_REFUSED;
}

/* A source that has ended is read no more, so only asking shows what it does next. */
static bool has_reset_since_ending(const struct flow *flow)
{
    return flow->state == FLOW_ENDED && peer_has_reset(flow->source->fd);
}

static bool notice_client_closed(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    return tunnel->up.state == FLOW_ENDED &&
           task_due(&client->task, client->since + AFTER_CLIENT_CLOSED) &&
           client_has_closed(client);
}

static bool relay(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    struct flow *up = &tunnel->up, *down = &tunnel->down;
    uint32_t written = client->stream.written + tunnel->upstream.written;
    uint32_t sent = tunnel->upstream.written;
    bool was_half_closed = up->state == FLOW_ENDED || down->state == FLOW_ENDED;
    bool moved = pump(tunnel, up, down);
    moved = pump(tunnel, down, up) || moved;
    tunnel->record.sent = tunnel->record.sent || tunnel->upstream.written != sent;
    if (written != client->stream.written + tunnel->upstream.written)
        client->since = task_now(&client->task);
    if (task_due(&client->task, tunnel->keep_alive_at)) {
        tcp_keep_alive(tunnel->upstream.fd, route_settings(tunnel->route)->tcp_keepalive);
        tunnel->keep_alive_at = NEVER;
    }

    mono_t deadline = client->since + route_settings(tunnel->route)->tunnel_timeout;
    if (is_unnoticed(tunnel) && down->state != FLOW_OPEN) {
        tunnel_discard(tunnel);
    } else if ((up->state == FLOW_ENDED && down->state == FLOW_ENDED) ||
               (!moved && notice_client_closed(tunnel) && !has_reset_since_ending(up))) {
        log_and_free(tunnel);
        client_enter(client, CLIENT_DONE);
    } else if (up->state == FLOW_BROKEN || down->state == FLOW_BROKEN ||
               (is_over(up) && is_over(down)) || task_due(&client->task, deadline) ||
               (was_half_closed && !moved &&
                (has_reset_since_ending(up) || has_reset_since_ending(down)))) {
        tunnel_abort(tunnel);
    } else {
        return moved;
    }
    return true;
}

bool tunnel_step(struct tunnel *tunnel)
{
    assert(tunnel->client->state ==
           (tunnel->up.state == FLOW_HELD ? CLIENT_SNIFFING : CLIENT_IN_TUNNEL));
    return tunnel->state == TUNNEL_DIALING ? dial(tunnel) : relay(tunnel);
}
