#include "proxy/presence.h"

#include <sys/ioctl.h>

#include "net/tcp.h"

/* Most one-shot clients are answered sooner, and so never cost the calls that watching takes. */
#define WATCH_AFTER (20 * MILLISECOND)
#define DOUBT_SILENCE_AFTER SECOND
#define HALF_CLOSED_PROBE (15 * SECOND)
#define MOST_READ_AHEAD (256 * KIB)

/* A closed socket answers these bytes with a reset, and a half-closed one keeps them. */
static void start_status_line(struct client *client)
{
    ssize_t len = stream_write(&client->stream, SLICE("HTTP/1."));
    client->sent_early = (uint8_t)MAX(len, 0);
}

bool presence_has_stopped_sending(struct client *client)
{
    if (!task_due(&client->task, client->since + WATCH_AFTER))
        return false;
    stream_watch(&client->stream);
    int fd = client->stream.fd;
    int unread;
    return peer_is_gone(fd) || (client->stream.hung_up && ioctl(fd, FIONREAD, &unread) == 0 &&
                                (size_t)unread <= MOST_READ_AHEAD);
}

void presence_check(struct client *client, mono_t began, bool status_line_is_next)
{
    struct stream *stream = &client->stream;
    if (!stream->watched && task_due(&client->task, began + WATCH_AFTER))
        stream_watch(stream);
    else if (stream->watched && stream_doubt_silence(stream, began + DOUBT_SILENCE_AFTER))
        stream_probe(stream);
    if (client->gone || !stream->watched || !(stream->readable || stream->hung_up))
        return;
    if (stream->hung_up && !client->half_closed) {
        client->half_closed = true;
        /* No FIN is left to tell us when it does close. */
        tcp_keep_alive(stream->fd, HALF_CLOSED_PROBE);
        if (status_line_is_next)
            start_status_line(client);
        else
            client->gone = local_peer_has_closed(stream->fd);
    }
    client->gone = client->gone || peer_is_gone(stream->fd);
}
