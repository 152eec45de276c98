#include "proxy/client.h"

#include "net/tcp.h"

void client_enter(struct client *client, enum client_state state)
{
    struct proxy *proxy = client_proxy(client);
    proxy->in_tunnel -= client->state == CLIENT_IN_TUNNEL;
    proxy->in_tunnel += state == CLIENT_IN_TUNNEL;
    client->state = state;
    client->since = task_now(&client->task);
}

void client_finish(struct client *client, enum client_ending ending)
{
    client->ending = ending;
    client->served = true;
    client->scanned = 0;
    client->acknowledged = false;
    if (ending == END_CLOSE)
        stream_cork(&client->stream, true);
    client_enter(client, CLIENT_FINISHING);
}

bool client_may_stay(const struct client *client)
{
    const struct proxy *proxy = client_proxy(client);
    /* A login can't move to the new process. */
    if (proxy->drains_for_upgrade)
        return client->logs_in;
    return client->listener->fd >= 0 && !proxy->paused;
}

bool client_must_hurry(const struct client *client)
{
    return client->listener->fd < 0 && !client_proxy(client)->drains_for_upgrade;
}

duration_t client_idle_patience(const struct client *client)
{
    const struct limits *limits = client_limits(client);
    /* A little past what Keep-Alive announced, for an app that counts to the last moment. */
    duration_t patience =
        client->served ? limits->client_idle_timeout + MIN(limits->client_idle_timeout / 10, SECOND)
                       : limits->client_head_timeout;
    return client_must_hurry(client) ? MIN(patience, CLOSING_GRACE) : patience;
}

bool client_is_local(const struct client *client)
{
    return client->captured || client->address.any.sa_family == AF_UNIX ||
           address_is_loopback(&client->address);
}

bool client_has_closed(const struct client *client)
{
    return peer_is_gone(client->stream.fd) || local_peer_has_closed(client->stream.fd);
}

uid_t client_user(struct client *client)
{
    return peer_identify(&client->peer, client->stream.fd, client_proxy(client)->socket_table);
}

void client_describe(struct client *client, struct peer_description *description)
{
    client_user(client);
    peer_describe(client_proxy(client)->names, &client->peer, description);
}

static ssize_t note_read(struct client *client, ssize_t result, bool continues)
{
    /* Bytes that were found without waiting may be as old as those before them. */
    if (result > 0 && client->awaits_input)
        client->last_input = client->task.loop->events_since;
    client->awaits_input = result == IO_AGAIN;
    /* The app's Nagle algorithm may be holding the rest back until we acknowledge. */
    if (result == IO_AGAIN && continues && !client->acknowledged) {
        stream_acknowledge(&client->stream);
        client->acknowledged = true;
    }
    return result;
}

ssize_t client_read(struct client *client, size_t room, bool continues)
{
    return note_read(client, stream_fill(&client->stream, &client->input, room), continues);
}

ssize_t client_splice(struct client *client, struct pipe *pipe, uint64_t most)
{
    return note_read(client, pipe_fill(pipe, &client->stream, most), true);
}

bool client_flush(struct client *client)
{
    if (buf_len(&client->output) == 0)
        return true;
    buf_consume(&client->output, client->sent_early);
    client->sent_early = 0;
    uint32_t written = client->stream.written;
    if (client->gone || stream_flush(&client->stream, &client->output) == IO_ERROR) {
        client->gone = true;
        buf_clear(&client->output);
    }
    if (client->stream.written != written)
        client->since = task_now(&client->task);
    return buf_len(&client->output) == 0;
}

void client_write(struct client *client, struct slice bytes)
{
    ssize_t len = client->gone || buf_len(&client->output) > 0 ? 0 : 1;
    while (len > 0 && bytes.len > 0 && (len = stream_write(&client->stream, bytes)) > 0) {
        bytes = slice_from(bytes, (size_t)len);
        client->since = task_now(&client->task);
    }
    /* client_flush() will meet a failure again, and deal with it. */
    buf_append(&client->output, bytes);
}
