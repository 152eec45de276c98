/* TLS on a stream. OpenSSL does its I/O through the stream, so one place knows what may block. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "net/stream_socket.h"
#include "net/tls_context.h"

struct stream_kit {
    BIO_METHOD *method;
};

struct stream_tls {
    SSL *ssl;
    struct stream *stream;
    struct buf already_read;
    bool at_eof;
    bool broken; /* no more TLS can be spoken */
    bool notified;
    int write_errno; /* OpenSSL is not told, as it would then refuse to read what has come */
    const char *error;
    int reason;
    enum error_type error_type;
};

static int bio_read(BIO *bio, char *into, int room)
{
    struct stream_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    struct slice early = slice_first(buf_slice(&tls->already_read), (size_t)room);
    if (early.len > 0) {
        memcpy(into, early.ptr, early.len);
        buf_consume(&tls->already_read, early.len);
        return (int)early.len;
    }
    ssize_t len = socket_read(tls->stream, into, (size_t)room, 0);
    if (len == IO_AGAIN)
        BIO_set_retry_read(bio);
    tls->at_eof = len == IO_EOF;
    return len < 0 ? -1 : (int)len;
}

static int bio_write(BIO *bio, const char *bytes, int len)
{
    struct stream_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t written =
        tls->write_errno ? IO_ERROR : socket_write(tls->stream, (struct slice){bytes, (size_t)len});
    if (written == IO_ERROR && !tls->write_errno)
        tls->write_errno = tls->stream->error;
    if (written == IO_AGAIN)
        BIO_set_retry_write(bio);
    return written == IO_ERROR ? len : (int)written;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number, (void)pointer;
    const struct stream_tls *tls = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && tls->at_eof);
}

struct stream_kit *stream_kit_new(void)
{
    struct stream_kit *kit = xmalloc(sizeof(*kit));
    kit->method = must_exist(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream"));
    BIO_meth_set_read(kit->method, bio_read);
    BIO_meth_set_write(kit->method, bio_write);
    BIO_meth_set_ctrl(kit->method, bio_control);
    return kit;
}

void stream_kit_free(struct stream_kit *kit)
{
    BIO_meth_free(kit->method);
    free(kit);
}

void stream_start_tls(struct stream *stream, struct stream_kit *kit, SSL *ssl,
                      struct slice already_read)
{
    stream->tls = xmalloc(sizeof(*stream->tls));
    *stream->tls = (struct stream_tls){.ssl = ssl, .stream = stream};
    buf_append(&stream->tls->already_read, already_read);

    BIO *bio = must_exist(BIO_new(kit->method));
    BIO_set_data(bio, stream->tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_read_ahead(ssl, 1);
    SSL_set_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* Many servers send no close_notify. HTTP's own framing shows a body that ends short. */
    SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
}

void tls_moved(struct stream *stream)
{
    stream->tls->stream = stream;
}

void tls_free(struct stream *stream)
{
    SSL_free(stream->tls->ssl);
    buf_clear(&stream->tls->already_read);
    free(stream->tls);
    stream->tls = NULL;
}

SSL *stream_ssl(const struct stream *stream)
{
    return stream->tls ? stream->tls->ssl : NULL;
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

/* A stale error in the thread's queue would pass for a failure of the next call. */
static SSL *prepared(const struct stream_tls *tls)
{
    if (ERR_peek_error())
        ERR_clear_error();
    return tls->ssl;
}

static ssize_t outcome(struct stream_tls *tls, int result)
{
    if (result > 0)
        return result;
    int error = SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return IO_AGAIN;
    if (error == SSL_ERROR_ZERO_RETURN)
        return IO_EOF;
    tls->broken = true;
    if (error == SSL_ERROR_SSL)
        note_tls_failure(tls);
    else if (!tls->stream->error)
        tls->stream->error = ECONNRESET;
    return IO_ERROR;
}

ssize_t stream_handshake(struct stream *stream)
{
    return outcome(stream->tls, SSL_do_handshake(prepared(stream->tls)));
}

bool tls_has_input(const struct stream *stream)
{
    const struct stream_tls *tls = stream->tls;
    return tls->broken || SSL_has_pending(tls->ssl) || buf_len(&tls->already_read) > 0 ||
           SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN;
}

ssize_t tls_read(struct stream *stream, char *into, size_t room)
{
    struct stream_tls *tls = stream->tls;
    size_t total = 0;
    ssize_t len = IO_ERROR;
    /* An end or a failure behind some data is met again by the next call. */
    while (!tls->broken && total < room && (total == 0 || SSL_has_pending(tls->ssl))) {
        len = outcome(tls, SSL_read(prepared(tls), into + total, (int)MIN(room - total, INT_MAX)));
        if (len <= 0)
            break;
        total += (size_t)len;
    }
    return total > 0 ? (ssize_t)total : len;
}

ssize_t tls_peek(struct stream *stream)
{
    char byte;
    struct stream_tls *tls = stream->tls;
    return tls->broken ? IO_ERROR : outcome(tls, SSL_peek(prepared(tls), &byte, 1));
}

ssize_t tls_write(struct stream *stream, struct slice bytes)
{
    struct stream_tls *tls = stream->tls;
    if (tls->broken || tls->write_errno)
        return IO_ERROR;
    ssize_t len = outcome(tls, SSL_write(prepared(tls), bytes.ptr, (int)MIN(bytes.len, INT_MAX)));
    if (len != IO_EOF && !tls->write_errno)
        return len;
    if (!stream->error)
        stream->error = EPIPE;
    return IO_ERROR;
}

bool tls_shutdown(struct stream *stream)
{
    struct stream_tls *tls = stream->tls;
    if (tls->broken || tls->notified || !SSL_is_init_finished(tls->ssl))
        return true;
    tls->notified = SSL_shutdown(tls->ssl) >= 0 || stream->writable;
    ERR_clear_error();
    return tls->notified;
}

const char *tls_error(const struct stream *stream)
{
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
