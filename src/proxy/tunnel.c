#include "proxy/tunnel.h"

#include "net/tcp.h"
#include "proxy/reply.h"

#define READ_SIZE (64 * KIB)
/* How long the upstream has to take the last bytes of a client that has closed. */
#define AFTER_CLIENT_CLOSED SECOND

enum flow {
    FLOW_OPEN,
    FLOW_ENDING, /* the source has ended, and the sink has yet to be told */
    FLOW_ENDED,
};

struct tunnel {
    struct client *client;
    struct route *route;
    struct opener *opener; /* NULL once it is open */
    struct stream upstream;
    enum flow up, down;
    bool client_closed;
    struct access_entry access;
    struct call_record record;
};

static struct tunnel *tunnel_new(struct client *client, struct route *route)
{
    struct tunnel *tunnel = xmalloc(sizeof(*tunnel));
    *tunnel = (struct tunnel){.client = client, .route = route, .upstream.fd = -1};
    route_hold(route);
    client->tunnel = tunnel;
    client_enter(client, CLIENT_IN_TUNNEL);
    return tunnel;
}

static void count_as_open(struct tunnel *tunnel)
{
    tunnel->route->counters.tunnels++;
    tunnel->route->tunnels_open++;
}

void tunnel_connect(struct client *client, const struct head *head, const struct target *target)
{
    struct tunnel *tunnel = tunnel_new(client, target->route);
    struct open_plan plan = {.through_parent = true, .public_only = target->public_only};
    tunnel->record.first_byte = -1;
    tunnel->opener = opener_new(target->route, plan, &tunnel->upstream, &client->task);
    access_begin(&tunnel->access, client, head, target);
}

void tunnel_upgrade(struct client *client, struct call *call, struct access_entry *access)
{
    struct tunnel *tunnel = tunnel_new(client, call->plan.route);
    call_take_stream(call, &tunnel->upstream, &client->output);
    tunnel->record = call->record;
    tunnel->access = *access;
    *access = (struct access_entry){0};
    count_as_open(tunnel);
}

static void end(struct tunnel *tunnel, enum client_ending ending)
{
    struct client *client = tunnel->client;
    tunnel->route->tunnels_open -= !tunnel->opener;
    opener_free(tunnel->opener);
    stream_close(&tunnel->upstream);
    access_end(&tunnel->access, client, tunnel->route, &tunnel->record);
    route_release(tunnel->route);
    free(tunnel);
    client_finish(client, ending);
}

void tunnel_close(struct tunnel *tunnel)
{
    tunnel->client->gone = true;
    end(tunnel, END_CLOSE);
}

static bool open_upstream(struct tunnel *tunnel)
{
    struct opener *opener = tunnel->opener;
    enum open_phase phase = opener_step(opener);
    tunnel->record.opening = opener_times(opener);
    if (phase == OPEN_FAILED) {
        route_note_failure(tunnel->route, &opener->failure);
        reply_write_failure(tunnel->client, tunnel->route, &opener->failure,
                            (struct reply_style){0});
        tunnel->access.status = opener->failure.status;
        tunnel->access.error = opener->failure.type;
        end(tunnel, END_LINGER);
    } else if (phase == OPEN_DONE) {
        reply_write_established(tunnel->client);
        tunnel->access.status = 200;
        opener_free(opener);
        tunnel->opener = NULL;
        tunnel->route->counters.opaque_tunnels++;
        count_as_open(tunnel);
    }
    return phase == OPEN_FAILED || phase == OPEN_DONE;
}

/* Takes one direction a step further. Returns what the read gave, or IO_AGAIN if there was none. */
static ssize_t pump(enum flow *flow, struct stream *from, struct buf *buf, struct stream *to)
{
    if (*flow == FLOW_ENDED)
        return IO_AGAIN;
    ssize_t result = stream_flush(to, buf);
    if (result == IO_ERROR) {
        buf_clear(buf);
        *flow = FLOW_ENDED;
    } else if (result > 0 && *flow == FLOW_ENDING && stream_shutdown(to)) {
        *flow = FLOW_ENDED;
    }
    if (result < 0 || *flow != FLOW_OPEN)
        return IO_AGAIN;
    result = stream_fill(from, buf, READ_SIZE);
    if (result == IO_EOF || result == IO_ERROR)
        *flow = FLOW_ENDING;
    return result;
}

static bool relay(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    uint32_t written = client->stream.written + tunnel->upstream.written;
    ssize_t up = pump(&tunnel->up, &client->stream, &client->input, &tunnel->upstream);
    ssize_t down = pump(&tunnel->down, &tunnel->upstream, &client->output, &client->stream);
    tunnel->access.bytes_in += (uint64_t)MAX(up, 0);
    tunnel->access.bytes_out += (uint64_t)MAX(down, 0);
    if (written != client->stream.written + tunnel->upstream.written)
        client->since = task_now(&client->task);
    if (up == IO_EOF)
        tunnel->client_closed =
            peer_is_gone(client->stream.fd) || local_peer_has_closed(client->stream.fd);

    duration_t patience = route_settings(tunnel->route)->tunnel_timeout;
    if (tunnel->client_closed && tunnel->up == FLOW_ENDED)
        patience = MIN(patience, AFTER_CLIENT_CLOSED);
    if (down == IO_ERROR || (tunnel->up == FLOW_ENDED && tunnel->down == FLOW_ENDED))
        end(tunnel, END_LINGER);
    else if (up == IO_ERROR || task_due(&client->task, client->since + patience))
        tunnel_close(tunnel);
    else
        return up != IO_AGAIN || down != IO_AGAIN;
    return true;
}

bool tunnel_step(struct tunnel *tunnel)
{
    return tunnel->opener ? open_upstream(tunnel) : relay(tunnel);
}
