/* TLS on a stream. OpenSSL does its I/O through the stream, so one place knows what may block. */
#include "net/stream_tls.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <sys/socket.h>

#include "tls/context.h"

#define READS_WITHOUT_DATA_PER_TURN 3
/* With what TLS adds, that fills a block of 256 KiB. */
#define MOST_SEALED (15 * SSL3_RT_MAX_PLAIN_LENGTH)

static ssize_t read_records(struct stream_tls *, char *into, size_t room);
static ssize_t write_records(struct stream_tls *, struct slice);

/* A peer can send TLS messages without end, and OpenSSL would go on reading them. */
ssize_t tls_receive(struct stream_tls *tls, char *into, size_t room)
{
    struct task *owner = tls->stream->owner;
    if (tls->turn != task_now(owner))
        tls->reads_without_data = 0;
    tls->turn = task_now(owner);
    if (tls->reads_without_data == READS_WITHOUT_DATA_PER_TURN) {
        task_yield(owner);
        return IO_AGAIN;
    }
    ssize_t len = tls->carrier ? read_records(tls->carrier, into, room)
                               : socket_read(tls->stream, into, room, 0);
    tls->reads_without_data += len > 0;
    tls->is_behind = len == (ssize_t)room;
    return len;
}

/* OpenSSL reads one record at a time, and the kernel may answer each read with a packet. */
static ssize_t receive_ahead(struct stream_tls *tls)
{
    tls->input = loop_buf(tls->stream->owner->loop);
    ssize_t len = tls_receive(tls, buf_reserve(&tls->input, tls->wanted), tls->wanted);
    buf_commit(&tls->input, (size_t)MAX(len, 0));
    buf_consume(&tls->input, 0);
    return len;
}

static int bio_read(BIO *bio, char *into, int room)
{
    struct stream_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t len = IO_AGAIN;
    if (buf_len(&tls->input) == 0 && !tls->output)
        len = tls->is_behind && tls->wanted > (size_t)room ? receive_ahead(tls)
                                                           : tls_receive(tls, into, (size_t)room);
    struct slice early = slice_first(buf_slice(&tls->input), (size_t)room);
    if (early.len > 0) {
        memcpy(into, early.ptr, early.len);
        buf_consume(&tls->input, early.len);
        return (int)early.len;
    }
    if (len == IO_AGAIN)
        BIO_set_retry_read(bio);
    tls->at_eof = len == IO_EOF;
    return len < 0 ? -1 : (int)len;
}

ssize_t tls_send(struct stream_tls *tls, struct slice bytes)
{
    ssize_t len = tls->write_failed ? IO_ERROR
                  : tls->carrier    ? write_records(tls->carrier, bytes)
                                    : socket_write(tls->stream, bytes, 0);
    tls->write_failed = len == IO_ERROR;
    return tls->write_failed ? (ssize_t)bytes.len : len;
}

/* False while some is left. */
static bool send_sealed(struct stream_tls *tls)
{
    while (buf_len(&tls->sealed) > 0) {
        ssize_t len = tls_send(tls, buf_slice(&tls->sealed));
        if (len == IO_AGAIN)
            return false;
        buf_consume(&tls->sealed, (size_t)len);
    }
    return true;
}

static int bio_write(BIO *bio, const char *start, int len)
{
    struct stream_tls *tls = BIO_get_data(bio);
    const struct slice bytes = {start, (size_t)len};
    BIO_clear_retry_flags(bio);
    if (tls->output || tls->sealing) {
        buf_append(tls->output ? tls->output : &tls->sealed, bytes);
        return len;
    }
    ssize_t written = send_sealed(tls) ? tls_send(tls, bytes) : IO_AGAIN;
    if (written == IO_AGAIN)
        BIO_set_retry_write(bio);
    return (int)written;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number, (void)pointer;
    const struct stream_tls *tls = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && tls->at_eof);
}

struct tls_runtime *tls_runtime_new(struct loop *loop)
{
    struct tls_runtime *runtime = xcalloc(1, sizeof(*runtime));
    runtime->threads = thread_pool_new(loop);
    runtime->method = must_exist(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream"));
    BIO_meth_set_read(runtime->method, bio_read);
    BIO_meth_set_write(runtime->method, bio_write);
    BIO_meth_set_ctrl(runtime->method, bio_control);
    return runtime;
}

void tls_runtime_set_threads(struct tls_runtime *runtime, unsigned threads)
{
    /* On one core a thread only adds switches, and the loop can't keep more than a few busy. */
    if (threads == TLS_THREADS_AUTO)
        threads = usable_cores() == 1 ? 0 : MIN(usable_cores(), 8);
    thread_pool_set_limit(runtime->threads, threads);
}

void tls_runtime_free(struct tls_runtime *runtime)
{
    thread_pool_free(runtime->threads);
    BIO_meth_free(runtime->method);
    free(runtime);
}

static void attach(struct stream_tls *tls, SSL *ssl)
{
    tls->ssl = ssl;
    BIO *bio = must_exist(BIO_new(tls->runtime->method));
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_read_ahead(ssl, 1);
    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* Many servers send no close_notify. HTTP's own framing shows a body that ends short. */
    SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
}

static struct stream_tls *tls_new(struct stream *stream, struct tls_runtime *runtime,
                                  struct slice already_read)
{
    struct stream_tls *carrier = stream->tls;
    assert(!carrier || (carrier->established && !carrier->carrier));
    stream->tls = xmalloc(sizeof(*stream->tls));
    *stream->tls = (struct stream_tls){.stream = stream, .carrier = carrier, .runtime = runtime};
    stream->tls->sealed = loop_buf(stream->owner->loop);
    buf_append(&stream->tls->input, already_read);
    return stream->tls;
}

void stream_start_tls(struct stream *stream, struct tls_runtime *runtime, SSL *ssl,
                      struct slice already_read)
{
    attach(tls_new(stream, runtime, already_read), ssl);
}

void stream_accept_tls(struct stream *stream, struct tls_runtime *runtime,
                       struct tls_acceptor *acceptor, struct slice already_read)
{
    tls_new(stream, runtime, already_read)->acceptor = acceptor;
}

void tls_moved(struct stream *stream)
{
    for (struct stream_tls *tls = stream->tls; tls; tls = tls->carrier)
        tls->stream = stream;
}

void tls_destroy(struct stream_tls *tls)
{
    SSL_free(tls->ssl);
    if (tls->acceptor)
        tls->acceptor->release(tls->acceptor);
    buf_clear(&tls->input);
    buf_clear(&tls->sealed);
    free(tls);
}

void tls_detach(struct stream *stream)
{
    if (stream->tls->carrier)
        tls_destroy(stream->tls->carrier);
    handshake_abandon(stream->tls);
    stream->tls = NULL;
}

SSL *stream_ssl(const struct stream *stream)
{
    if (!stream->tls)
        return NULL;
    handshake_recall(stream->tls);
    return stream->tls->ssl ? stream->tls->ssl : tls_prepared(stream->tls);
}

static void note_tls_failure(struct stream_tls *tls)
{
    int reason = ERR_GET_REASON(ERR_peek_error());
    tls->reason = reason;
    tls->error = tls_take_error();
    tls->error_type = ERROR_TLS_PROTOCOL_ERROR;
    if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        tls->error = X509_verify_cert_error_string(SSL_get_verify_result(tls->ssl));
        tls->error_type = ERROR_TLS_CERTIFICATE_ERROR;
    } else if (reason >= SSL_AD_REASON_OFFSET && reason < SSL_AD_REASON_OFFSET + 256) {
        tls->error_type = ERROR_TLS_ALERT_RECEIVED;
    }
}

SSL *tls_prepared(struct stream_tls *tls)
{
    if (!tls->ssl)
        attach(tls, tls->acceptor->accept(tls->acceptor));
    if (ERR_peek_error())
        ERR_clear_error();
    return tls->ssl;
}

ssize_t tls_outcome(struct stream_tls *tls, int result)
{
    if (result > 0)
        return result;
    int error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return IO_AGAIN;
    if (error == SSL_ERROR_ZERO_RETURN)
        return IO_EOF;
    tls->broken = true;
    if (error == SSL_ERROR_SSL || tls->output)
        note_tls_failure(tls);
    else if (!tls->stream->error)
        tls->stream->error = ECONNRESET;
    return IO_ERROR;
}

bool tls_layer_has_input(const struct stream_tls *tls)
{
    if (!tls || !tls->established)
        return false;
    /* A read may have stopped to write, as when a server asks for a certificate late. */
    bool resumes = tls->stream->writable && SSL_want_write(tls->ssl);
    return tls->broken || resumes || SSL_has_pending(tls->ssl) || buf_len(&tls->input) > 0 ||
           SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN;
}

bool tls_has_input(const struct stream *stream)
{
    return tls_layer_has_input(stream->tls) || tls_layer_has_input(stream->tls->carrier);
}

static ssize_t read_records(struct stream_tls *tls, char *into, size_t room)
{
    size_t total = 0;
    ssize_t len = IO_ERROR;
    /* An end or a failure behind some data is met again by the next call. */
    while (tls->established && !tls->broken && total < room &&
           (total == 0 || SSL_has_pending(tls->ssl) || buf_len(&tls->input) > 0)) {
        tls->wanted = MIN(room - total, INT_MAX);
        len = tls_outcome(tls, SSL_read(tls_prepared(tls), into + total, (int)tls->wanted));
        if (len <= 0)
            break;
        total += (size_t)len;
        tls->reads_without_data = 0;
    }
    tls->wanted = 0;
    if (tls->established)
        buf_shrink(&tls->input);
    return total > 0 ? (ssize_t)total : len;
}

ssize_t tls_read(struct stream *stream, char *into, size_t room)
{
    return read_records(stream->tls, into, room);
}

ssize_t tls_peek(struct stream *stream)
{
    char byte;
    struct stream_tls *tls = stream->tls;
    if (!tls->established)
        return IO_AGAIN;
    return tls->broken ? IO_ERROR : tls_outcome(tls, SSL_peek(tls_prepared(tls), &byte, 1));
}

static ssize_t write_one_record(struct stream_tls *tls, struct slice bytes)
{
    int len = (int)MIN(bytes.len, INT_MAX);
    return tls_outcome(tls, SSL_write(tls_prepared(tls), bytes.ptr, len));
}

/* Returns what the last record's write did. */
static ssize_t seal(struct stream_tls *tls, struct slice bytes)
{
    ssize_t len = 1;
    buf_reserve(&tls->sealed, bytes.len + bytes.len / 64);
    tls->sealing = true;
    while (tls->sealed_from < bytes.len &&
           (len = write_one_record(tls, slice_from(bytes, tls->sealed_from))) > 0)
        tls->sealed_from += (size_t)len;
    tls->sealing = false;
    buf_consume(&tls->sealed, 0);
    return len;
}

/* Bytes count as written only once the socket has all of their records. */
static ssize_t write_records(struct stream_tls *tls, struct slice bytes)
{
    if (!tls->established || tls->broken || tls->write_failed)
        return IO_ERROR;
    ssize_t len = IO_AGAIN;
    if (tls->sealed_from == 0 && tls->stream->writable && send_sealed(tls)) {
        size_t most = MIN(bytes.len, buf_allowance(&tls->sealed, MOST_SEALED));
        len = most > SSL3_RT_MAX_PLAIN_LENGTH ? seal(tls, slice_first(bytes, most))
                                              : write_one_record(tls, bytes);
    }
    if (send_sealed(tls) && tls->sealed_from > 0) {
        assert(tls->sealed_from <= bytes.len);
        len = (ssize_t)tls->sealed_from;
        tls->sealed_from = 0;
    } else if (tls->sealed_from > 0 && !tls->broken) {
        len = IO_AGAIN;
    }
    if (len != IO_EOF && !tls->write_failed)
        return len;
    if (!tls->stream->error)
        tls->stream->error = EPIPE;
    return IO_ERROR;
}

ssize_t tls_write(struct stream *stream, struct slice bytes)
{
    return write_records(stream->tls, bytes);
}

static bool send_close_notify(struct stream_tls *tls)
{
    if (!tls || !tls->established || tls->broken || tls->notified ||
        !SSL_is_init_finished(tls->ssl))
        return true;
    /* The owner has given up a write, so the rest of that must not go out. */
    if (tls->sealed_from > 0)
        return false;
    tls->notified = SSL_shutdown(tls->ssl) >= 0 || tls->stream->writable;
    ERR_clear_error();
    return tls->notified;
}

bool tls_shutdown(struct stream *stream)
{
    return send_close_notify(stream->tls) && send_close_notify(stream->tls->carrier);
}

const char *tls_error(const struct stream *stream)
{
    handshake_recall(stream->tls);
    return stream->tls->error;
}

int tls_error_reason(const struct stream *stream)
{
    return stream->tls->reason;
}

enum error_type tls_error_type(const struct stream *stream)
{
    return stream->tls->error_type;
}
