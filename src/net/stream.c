#include "net/stream.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/platform.h"
#include "net/stream_socket.h"

/* Longer than a connection of a busy route stays idle. */
#define RECHECK_AFTER_MS 200
#define MOST_UNSENT (128 * KIB)

static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    struct stream *stream = context;
    if (what & (EV_READ | EV_CLOSED))
        stream->readable = true;
    if (what & EV_WRITE)
        stream->writable = true;
    if (what & EV_CLOSED)
        stream->hung_up = true;
    task_wake(stream->owner);
}

void stream_open(struct stream *stream, int fd, struct task *owner)
{
    *stream = (struct stream){.fd = fd, .readable = true, .writable = true, .owner = owner};
}

void stream_watch(struct stream *stream)
{
    if (stream->watched)
        return;
    event_assign(&stream->event, stream->owner->loop->events, stream->fd,
                 EV_READ | EV_WRITE | EV_CLOSED | EV_ET | EV_PERSIST, on_event, stream);
    stream->watched = event_add(&stream->event, NULL) == 0;
    if (stream->watched)
        return;
    /* Nothing would ever wake the owner, so end the connection and let it find that out. */
    shutdown(stream->fd, SHUT_RDWR);
    on_event(stream->fd, EV_READ | EV_WRITE, stream);
}

static void unwatch(struct stream *stream)
{
    if (stream->watched)
        event_del(&stream->event);
    stream->watched = false;
}

int stream_detach(struct stream *stream)
{
    if (stream->tls)
        tls_detach(stream);
    unwatch(stream);
    int fd = stream->fd;
    stream->fd = -1;
    return fd;
}

void stream_close(struct stream *stream)
{
    if (stream->fd < 0)
        return;
    if (stream->tls)
        tls_shutdown(stream);
    close(stream_detach(stream));
}

void stream_abort(struct stream *stream)
{
    if (stream->fd < 0)
        return;
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    close(stream_detach(stream));
}

void stream_move(struct stream *to, struct stream *from, struct task *owner)
{
    *to = *from;
    to->owner = owner;
    to->watched = false;
    if (to->tls)
        tls_moved(to);
    /* In this order the socket is never unwatched, so the kernel need not be told anything. */
    stream_watch(to);
    unwatch(from);
    *from = (struct stream){.fd = -1};
}

/* Reading */

static ssize_t failed_or_blocked(struct stream *stream)
{
    if (errno == EAGAIN) {
        stream_watch(stream);
        return IO_AGAIN;
    }
    /* The kernel reports a failure once. After that, writes get EPIPE and reads a clean end. */
    if (!stream->error) {
        stream->error = (uint16_t)errno;
        stream->cut_short = !stream->hung_up && errno != EPIPE;
    }
    return IO_ERROR;
}

static uint32_t milliseconds(const struct stream *stream)
{
    return (uint32_t)(task_now(stream->owner) / MILLISECOND);
}

/*
 * A short read stands for an empty socket, which saves the read that would say so. That misses a
 * reset which came with the last bytes, as libevent reports the two as one event. So the kernel is
 * asked once more after a pause, unless a write has shown by then that the connection is alive.
 */
static void presume_empty(struct stream *stream)
{
    stream->readable = false;
    stream->presumed_empty = true;
    stream->presumed_at = milliseconds(stream);
}

static void recheck_if_due(struct stream *stream)
{
    mono_t since =
        task_now(stream->owner) / MILLISECOND - (milliseconds(stream) - stream->presumed_at);
    if (task_due(stream->owner, (since + RECHECK_AFTER_MS) * MILLISECOND)) {
        stream->presumed_empty = false;
        stream->readable = poll(&(struct pollfd){.fd = stream->fd, .events = POLLIN}, 1, 0) != 0;
    }
}

static inline bool check_readable(struct stream *stream)
{
    if (!stream->readable && stream->presumed_empty && stream->watched)
        recheck_if_due(stream);
    return stream->readable;
}

bool socket_read_may_succeed(struct stream *stream)
{
    if (!check_readable(stream))
        stream_watch(stream);
    return stream->readable;
}

ssize_t socket_read_result(struct stream *stream, ssize_t result)
{
    stream->presumed_empty = false;
    if (result == 0)
        stream->hung_up = true;
    if (result >= 0)
        return result == 0 && stream->cut_short ? IO_ERROR : result;
    stream->readable = errno != EAGAIN;
    return failed_or_blocked(stream);
}

ssize_t socket_read(struct stream *stream, char *into, size_t room, int flags)
{
    if (!socket_read_may_succeed(stream))
        return IO_AGAIN;
    ssize_t len = socket_read_result(stream, recv(stream->fd, into, room, flags));
    if (len > 0 && (size_t)len < room && !stream->hung_up && !stream->error)
        presume_empty(stream);
    return len;
}

ssize_t stream_read(struct stream *stream, char *into, size_t room)
{
    return stream->tls ? tls_read(stream, into, room) : socket_read(stream, into, room, 0);
}

bool stream_may_have_input(struct stream *stream)
{
    return check_readable(stream) || (stream->tls && tls_has_input(stream));
}

ssize_t stream_fill(struct stream *stream, struct buf *buf, size_t room)
{
    if (!stream_may_have_input(stream)) {
        stream_watch(stream);
        buf_shrink(buf);
        return IO_AGAIN;
    }
    room = buf_allowance(buf, room);
    ssize_t len = stream_read(stream, buf_reserve(buf, room), room);
    if (len > 0)
        buf_commit(buf, (size_t)len);
    else if (buf_len(buf) == 0)
        buf_clear(buf);
    else
        buf_shrink(buf);
    return len;
}

ssize_t stream_peek(struct stream *stream)
{
    char byte;
    stream->readable = true;
    return stream->tls ? tls_peek(stream) : socket_read(stream, &byte, 1, MSG_PEEK);
}

/* Writing */

ssize_t socket_write_result(struct stream *stream, ssize_t result)
{
    if (result > 0) {
        stream->presumed_empty = false;
        stream->written += (uint32_t)result;
        return result;
    }
    stream->writable = errno != EAGAIN;
    /* Whatever the peer sent before it failed is still to be read. */
    stream->readable = stream->readable || stream->writable;
    return failed_or_blocked(stream);
}

ssize_t socket_write(struct stream *stream, struct slice bytes, int flags)
{
    if (!stream->writable)
        return IO_AGAIN;
    flags |= MSG_NOSIGNAL | (stream->corked ? MSG_MORE : 0);
    return socket_write_result(stream, send(stream->fd, bytes.ptr, bytes.len, flags));
}

ssize_t stream_write(struct stream *stream, struct slice bytes)
{
    return stream->tls ? tls_write(stream, bytes) : socket_write(stream, bytes, 0);
}

ssize_t stream_flush(struct stream *stream, struct buf *buf)
{
    while (buf_len(buf) > 0) {
        ssize_t len = stream_write(stream, buf_slice(buf));
        if (len < 0)
            return len;
        buf_consume(buf, (size_t)len);
    }
    return 1;
}

void stream_cork(struct stream *stream, bool is_corked)
{
    stream->corked = is_corked;
}

bool stream_shutdown(struct stream *stream)
{
    if (stream->tls && !tls_shutdown(stream))
        return false;
    shutdown(stream->fd, SHUT_WR);
    return true;
}

void stream_acknowledge(struct stream *stream)
{
    setsockopt(stream->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

void stream_pace(struct stream *stream)
{
    if (!stream->paced)
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MOST_UNSENT}, sizeof(int));
    stream->paced = true;
}

const char *stream_error(const struct stream *stream)
{
    return stream->tls && tls_error(stream) ? tls_error(stream) : strerror(stream->error);
}

enum error_type stream_error_type(const struct stream *stream)
{
    if (stream->tls && tls_error(stream))
        return tls_error_type(stream);
    return stream->error == ETIMEDOUT ? ERROR_CONNECTION_READ_TIMEOUT : ERROR_CONNECTION_TERMINATED;
}
