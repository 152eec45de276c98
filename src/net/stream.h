/*
 * A non-blocking socket, with or without TLS. It remembers what the kernel last said, so asking
 * again costs no system call, and wakes its owner when that changes. A socket joins the event loop
 * only once it blocks, or on stream_watch(). The process must ignore SIGPIPE.
 */
#pragma once

#include <event2/event_struct.h>
#include <openssl/types.h>
#include <sys/types.h>

#include "base/failure.h"
#include "base/loop.h"
#include "tls/acceptor.h"

/* A read or write gives a positive count, or one of these. */
enum {
    IO_EOF = 0,
    IO_AGAIN = -1, /* the owner is woken when it is worth trying again */
    IO_ERROR = -2, /* see stream_error() */
};

struct stream {
    int fd;            /* -1 when closed */
    bool readable : 1; /* false once a read would block */
    bool writable : 1;
    bool hung_up : 1;   /* the peer has sent its FIN; bytes before it may still be unread */
    bool cut_short : 1; /* it failed before any FIN came */
    bool presumed_empty : 1;
    bool watched : 1;
    bool corked : 1;
    bool paced : 1;
    uint16_t error;       /* the first errno, or 0 if TLS failed */
    uint32_t presumed_at; /* in milliseconds; wraps */
    uint32_t written;     /* bytes that the kernel has taken; wraps */
    struct task *owner;   /* may be changed at any time */
    struct stream_tls *tls;
    struct event event;
};

#define TLS_THREADS_AUTO (~0U)

/* What the TLS streams of one loop share. */
struct tls_runtime *tls_runtime_new(struct loop *);
/* How many threads may work on handshakes: TLS_THREADS_AUTO, or a number. At first, none. */
void tls_runtime_set_threads(struct tls_runtime *, unsigned threads);
/* Close every stream first. */
void tls_runtime_free(struct tls_runtime *);

/* Takes a connected socket. */
void stream_open(struct stream *, int fd, struct task *owner);
/* Safe on a closed stream. Sends close_notify if it can. */
void stream_close(struct stream *);
/* Closes with a reset, so that the peer can't take what it has for the whole. */
void stream_abort(struct stream *);
/* Leaves it closed, and its socket open and the caller's. */
int stream_detach(struct stream *);
/* Leaves `from` closed. The new owner is woken for whatever happens from now on. */
void stream_move(struct stream *to, struct stream *from, struct task *owner);

void stream_watch(struct stream *);

/* A connection that failed never gives IO_EOF, even if it was a write that met the failure. */
ssize_t stream_read(struct stream *, char *into, size_t room);
/*
 * Appends up to `room` bytes, or fewer if the memory budget is tight. An empty buffer holds no
 * memory afterwards unless it got some, and one that must wait may move to a smaller block.
 */
ssize_t stream_fill(struct stream *, struct buf *, size_t room);
/* Asks the kernel, through TLS, without consuming: IO_AGAIN is a quiet and open connection. */
ssize_t stream_peek(struct stream *);

/* False if a read would give IO_AGAIN. On a watched stream, the owner is woken when that changes.
 */
bool stream_may_have_input(struct stream *);

/* After IO_AGAIN, offer the same bytes again, or those and more. */
ssize_t stream_write(struct stream *, struct slice);
/* Writes and consumes. IO_AGAIN if some are left, IO_ERROR, or else positive. */
ssize_t stream_flush(struct stream *, struct buf *);
/* While corked, writes wait to share a packet with the next uncorked write or stream_shutdown(). */
void stream_cork(struct stream *, bool is_corked);
/* Ends the sending side. False while close_notify still waits to be written. */
bool stream_shutdown(struct stream *);
/* Acknowledges at once, for a peer whose Nagle algorithm is waiting on that. */
void stream_acknowledge(struct stream *);
/*
 * Has writes go at the reader's pace. Otherwise the kernel takes megabytes at once, which passes
 * for a fast reader and widens the sender's window.
 */
void stream_pace(struct stream *);

/*
 * Takes `ssl`, a client. `already_read` is what the socket has given of it so far. If the stream
 * has TLS already, as to a proxy, this runs inside that, and is the one that others then see.
 */
void stream_start_tls(struct stream *, struct tls_runtime *, SSL *ssl, struct slice already_read);
/*
 * Whether the owner may work on an app's handshake in this turn. If not, it is woken to ask again.
 * Thousands of apps can speak or leave at once, and other requests must get in between.
 */
bool tls_runtime_admit(struct tls_runtime *, struct task *owner);
/* The same as stream_start_tls(), for a server. */
void stream_accept_tls(struct stream *, struct tls_runtime *, struct tls_acceptor *,
                       struct slice already_read);
/*
 * Positive once done. Until it has ended, another thread may have the connection: the stream may
 * be closed or moved, but not read or written, and OpenSSL's callbacks must not touch the loop.
 */
ssize_t stream_handshake(struct stream *);
/* NULL on a plain stream. During the handshake, this waits for the thread that has it. */
SSL *stream_ssl(const struct stream *);

/* After IO_ERROR: the cause, and the type of failure that it is for an upstream. */
const char *stream_error(const struct stream *);
enum error_type stream_error_type(const struct stream *);
