#include "proxy/presence.h"

#include <sys/ioctl.h>

#include "net/tcp.h"
#include "proxy/polling.h"

/* A half-closed app on another host sends nothing when it closes, but it then refuses a probe. */
#define HALF_CLOSED_KEEP_ALIVE (15 * SECOND)
/* Each look costs a query of the socket table. */
#define SHORTEST_LOOK_INTERVAL (50 * MILLISECOND)
/* The kernel dates a close from the acknowledgement of its FIN, which may be delayed this long. */
#define DELAYED_ACK (100 * MILLISECOND)
/* Several round trips to any host. An app that has not answered by then counts as present. */
#define PROBE_PATIENCE SECOND

static bool has_left(const struct presence *presence)
{
    return presence->state == PRESENCE_LEFT_AT_ONCE || presence->state == PRESENCE_GAVE_UP;
}

static void leave(struct presence *presence, struct client *client, bool at_once)
{
    presence->state = at_once ? PRESENCE_LEFT_AT_ONCE : PRESENCE_GAVE_UP;
    client->gone = true;
}

static duration_t since_last_input(const struct client *client)
{
    return task_now(&client->task) - client->last_input;
}

bool presence_is_too_early_to_doubt(const struct client *client)
{
    /* The clock is read again, as this turn may have stalled. So may a long sleep before it. */
    const struct loop *loop = client->task.loop;
    return clock_now() - MIN(client->last_input, loop->last_turn) <= AT_ONCE;
}

/*
 * The longest that it can have waited, given that it left `ago`. The kernel knows when the last
 * bytes came, but with TLS those may be the close_notify, so our own record counts too.
 */
static duration_t longest_wait(const struct client *client, const struct tcp_times *times,
                               duration_t ago)
{
    bool kernel_knows = client->address.any.sa_family != AF_UNIX && !client->stream.tls;
    return MAX(times->since_data, kernel_knows ? 0 : since_last_input(client)) - ago;
}

duration_t presence_longest_wait(const struct client *client)
{
    struct tcp_times times = tcp_times(client->stream.fd);
    return longest_wait(client, &times, 0);
}

/* A closed socket answers these bytes with a reset, and a half-closed one keeps them. */
static bool send_probe(struct client *client)
{
    struct slice rest = slice_from(SLICE("HTTP/1.1 "), client->sent_early);
    struct slice probe = slice_first(rest, client->sent_early ? 1 : strlen("HTTP/1."));
    ssize_t len = probe.len > 0 ? stream_write(&client->stream, probe) : 0;
    client->sent_early += (uint8_t)MAX(len, 0);
    return len > 0;
}

/* For a close of which no event will tell. The longer the wait, the rarer the looks. */
static mono_t time_of_next_look(const struct client *client)
{
    mono_t now = task_now(&client->task);
    return now + MAX((now - client->since) / 8, SHORTEST_LOOK_INTERVAL);
}

static void take_as_half_closed(struct presence *presence, const struct client *client)
{
    /* It may yet close in time. After that, no event may come to tell of its close. */
    bool is_early = since_last_input(client) < AT_ONCE;
    presence->state = PRESENCE_HALF_CLOSED;
    presence->finished_at_once = presence->finished_at_once && is_early;
    presence->next_look = is_early ? client->last_input + AT_ONCE : time_of_next_look(client);
}

/* Its FIN has come, over TCP. A probe of another host is only worth its byte when `needed`. */
static void tell_close_from_half_close(struct presence *presence, struct client *client,
                                       bool may_probe, bool needed)
{
    int fd = client->stream.fd;
    struct tcp_times times = tcp_times(fd);
    bool is_first = presence->state == PRESENCE_ASSUMED;
    if (is_first)
        presence->finished_at_once = longest_wait(client, &times, times.since_ack) <= AT_ONCE;

    duration_t closed_for;
    enum peer_socket socket = local_peer_socket(fd, &closed_for);
    if (socket == PEER_SOCKET_CLOSED) {
        leave(presence, client,
              presence->finished_at_once && times.since_ack - closed_for <= AT_ONCE + DELAYED_ACK);
        return;
    }
    if (is_first)
        tcp_keep_alive(fd, HALF_CLOSED_KEEP_ALIVE);
    bool is_unknown = socket == PEER_SOCKET_UNKNOWN;
    bool probed = may_probe && (is_first || (needed && is_unknown)) && send_probe(client);
    if (probed && is_unknown) {
        presence->state = PRESENCE_PROBED;
        presence->probed_at = task_now(&client->task);
        presence->next_look = presence->probed_at + POLL_INTERVAL;
    } else {
        take_as_half_closed(presence, client);
    }
    if (probed && peer_is_gone(fd))
        leave(presence, client, presence->finished_at_once);
}

static void look(struct presence *presence, struct client *client, bool may_probe, bool needed)
{
    int fd = client->stream.fd;
    enum peer_state peer = client->gone ? PEER_GONE : peer_state(fd);
    if (peer == PEER_GONE) {
        /* A reset leaves no time behind, unless it only answers a probe. */
        leave(presence, client,
              presence->state == PRESENCE_PROBED ? presence->finished_at_once
                                                 : presence_longest_wait(client) <= AT_ONCE);
    } else if (presence->state == PRESENCE_PROBED) {
        mono_t now = task_now(&client->task);
        if (tcp_unacknowledged(fd) > 0 && now < presence->probed_at + PROBE_PATIENCE)
            presence->next_look = now + POLL_INTERVAL;
        else
            take_as_half_closed(presence, client);
    } else if (peer == PEER_FINISHED && client->address.any.sa_family != AF_UNIX &&
               (needed || task_now(&client->task) >= presence->next_look)) {
        tell_close_from_half_close(presence, client, may_probe, needed);
    }
    if (presence->next_look && !has_left(presence))
        task_wake_at(&client->task, presence->next_look);
}

void presence_watch(struct presence *presence, struct client *client, mono_t start,
                    bool status_line_is_next)
{
    assert(client->stream.fd >= 0);
    struct stream *stream = &client->stream;
    if (!stream->watched && task_due(&client->task, start))
        stream_watch(stream);
    bool has_news =
        stream->watched &&
        (stream->hung_up || (stream_may_have_input(stream) && stream_peek(stream) != IO_AGAIN));
    if (!has_left(presence) && (has_news || client->gone || presence->next_look))
        look(presence, client, status_line_is_next, false);
}

void presence_ask(struct presence *presence, struct client *client, bool status_line_is_next)
{
    if (!has_left(presence))
        look(presence, client, status_line_is_next, true);
}

void presence_ask_behind_upload(struct presence *presence, struct client *client, bool again)
{
    assert(client->state == CLIENT_IN_EXCHANGE);
    if (has_left(presence) || presence->next_look ||
        !task_due(&client->task, client->last_input + AT_ONCE))
        return;
    look(presence, client, false, false);
    /* This look comes a little after the time that it is to judge. */
    if (!has_left(presence) && local_peer_has_closed(client->stream.fd))
        leave(presence, client, since_last_input(client) <= 2 * AT_ONCE);
    if (again && !has_left(presence))
        task_wake_at(&client->task, time_of_next_look(client));
}

bool presence_find_late_close_notify(struct client *client)
{
    struct stream *stream = &client->stream;
    return stream->tls && !client->gone && client->address.any.sa_family != AF_UNIX &&
           stream_may_have_input(stream) && stream_peek(stream) == IO_EOF &&
           since_last_input(client) - tcp_times(stream->fd).since_data > AT_ONCE;
}

bool presence_find_end_of_upload(struct client *client)
{
    if (!task_due(&client->task, client->since + AT_ONCE))
        return false;
    stream_watch(&client->stream);
    int fd = client->stream.fd;
    int unread;
    return peer_is_gone(fd) || (client->stream.hung_up && ioctl(fd, FIONREAD, &unread) == 0 &&
                                (size_t)unread <= MOST_READ_AHEAD);
}
