/* What stream_tls.c, which moves records, shares with stream_handshake.c. */
#pragma once

#include <openssl/ssl.h>

#include "net/stream_socket.h"
#include "net/thread_pool.h"
#include "tls/acceptor.h"

struct tls_runtime {
    BIO_METHOD *method;
    struct thread_pool *threads;
    mono_t turn;
    unsigned admitted; /* in that turn */
    mono_t last_retry; /* of those that were put off */
};

/*
 * During the handshake, OpenSSL reads `input` and writes `output`, and never sees the socket. So a
 * thread can take a step without the stream, which may be moved or closed meanwhile.
 */
struct stream_tls {
    /* These belong to the loop. */
    struct stream *stream;      /* NULL if it was closed while a thread had the rest */
    struct stream_tls *carrier; /* the TLS that this one runs inside, or NULL for the socket */
    struct tls_runtime *runtime;
    struct tls_acceptor *acceptor; /* NULL for a client */
    struct handshake *handshake;   /* NULL before its first step and after its last */
    struct buf sealed;             /* the records of one write, so that they share a system call */
    size_t sealed_from;            /* how many of the owner's bytes they stand for */
    size_t wanted;                 /* by the read that is under way */
    bool write_failed; /* OpenSSL is not told, as it would then refuse to read what has come */
    mono_t turn;       /* of the last read from the socket */
    uint8_t reads_without_data; /* in that turn */
    bool established;
    bool sealing;
    bool is_behind; /* the last read from the socket filled its room */
    bool notified;

    /* These belong to whoever runs the step. */
    SSL *ssl; /* a server has none until tls_prepared() */
    struct buf input;
    struct buf *output; /* NULL outside a step */
    bool at_eof;
    bool broken; /* no more TLS can be spoken */
    enum error_type error_type;
    int reason;
    const char *error;
};

/* Call it before OpenSSL: a stale error in this thread's queue would pass for a new one. */
SSL *tls_prepared(struct stream_tls *);
/* Turns what OpenSSL returned into a count or an IO_ value, and remembers a failure. */
ssize_t tls_outcome(struct stream_tls *, int result);
/* A read from the socket. After a few that gave the owner no data, it waits for the next turn. */
ssize_t tls_receive(struct stream_tls *, char *into, size_t room);
/* A write to the socket that hides a failure: it gives a count or IO_AGAIN. */
ssize_t tls_send(struct stream_tls *, struct slice);
/* Whether this layer has more to give without the one below it. NULL has nothing. */
bool tls_layer_has_input(const struct stream_tls *);
void tls_destroy(struct stream_tls *);

/* Makes sure that no thread has the connection, by waiting for its step if need be. */
void handshake_recall(struct stream_tls *);
/* Gives up the handshake, if any, and destroys `tls` as soon as no thread has it. */
void handshake_abandon(struct stream_tls *);
