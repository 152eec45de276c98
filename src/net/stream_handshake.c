/*
 * The TLS handshake of a stream, in either role. The loop reads the peer's messages. A step turns
 * them into ours, and sends those. Steps are the costly part, so they go through the thread pool.
 */
#include <pthread.h>
#include <sys/socket.h>

#include "net/stream_tls.h"
#include "tls/client.h"

#define READ_SIZE (16 * KIB)
#define ADMITTED_PER_TURN 128
#define RETRY_SPACING (MILLISECOND / 20)

struct handshake {
    struct job job;
    struct stream_tls *tls;
    struct buf output;
    ssize_t result; /* of the last step */
    unsigned steps;
    bool in_pool;

    pthread_mutex_t lock; /* so that the number is not given to another socket during a send */
    int fd;               /* -1 if only the loop may send, or the socket is closed */
};

bool tls_runtime_admit(struct tls_runtime *runtime, struct task *owner)
{
    mono_t now = task_now(owner);
    runtime->admitted = runtime->turn == now ? runtime->admitted + 1 : 1;
    runtime->turn = now;
    if (runtime->admitted <= ADMITTED_PER_TURN)
        return true;
    runtime->last_retry = MAX(runtime->last_retry, now) + RETRY_SPACING;
    task_wake_at(owner, runtime->last_retry);
    return false;
}

/* Whatever is not sent is left to the loop, which knows how to wait and how to fail. */
static void try_to_send(struct handshake *handshake)
{
    struct slice bytes = buf_slice(&handshake->output);
    ssize_t len = 0;
    pthread_mutex_lock(&handshake->lock);
    if (handshake->fd >= 0 && bytes.len > 0)
        len = send(handshake->fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
    pthread_mutex_unlock(&handshake->lock);
    buf_consume(&handshake->output, (size_t)MAX(len, 0));
}

/*
 * OpenSSL reserves all that a hello announces, up to 170 KiB that no budget counts. A server is
 * given its first hello whole, and a second one is short enough to come whole too.
 */
static bool is_within_hello(const struct stream_tls *tls)
{
    return tls->acceptor && SSL_get_state(tls->ssl) == TLS_ST_SR_CLNT_HELLO;
}

/* False if it is now the peer's turn, so that the loop need not be woken. */
static bool take_step(struct job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, job);
    struct stream_tls *tls = handshake->tls;
    tls->output = &handshake->output;
    handshake->result = tls_outcome(tls, SSL_do_handshake(tls_prepared(tls)));
    tls->output = NULL;
    if (handshake->result == IO_AGAIN && is_within_hello(tls))
        handshake->result = IO_EOF;
    try_to_send(handshake);
    return handshake->result != IO_AGAIN || buf_len(&handshake->output) > 0;
}

static void end(struct stream_tls *tls)
{
    if (!tls->handshake)
        return;
    buf_clear(&tls->handshake->output);
    pthread_mutex_destroy(&tls->handshake->lock);
    free(tls->handshake);
    tls->handshake = NULL;
}

static void on_step_done(struct job *job)
{
    struct handshake *handshake = CONTAINER_OF(job, struct handshake, job);
    struct stream_tls *tls = handshake->tls;
    handshake->in_pool = false;
    if (tls->stream) {
        task_wake(tls->stream->owner);
    } else {
        end(tls);
        tls_destroy(tls);
    }
}

static void begin(struct stream_tls *tls)
{
    tls->handshake = xmalloc(sizeof(*tls->handshake));
    *tls->handshake = (struct handshake){.job = {.run = take_step, .done = on_step_done},
                                         .tls = tls,
                                         .result = IO_AGAIN,
                                         .fd = tls->carrier ? -1 : tls->stream->fd};
    pthread_mutex_init(&tls->handshake->lock, NULL);
}

static void start_step(struct stream_tls *tls)
{
    struct handshake *handshake = tls->handshake;
    /* Work that is begun goes first, and so do dials, which requests are already waiting for. */
    bool urgent = handshake->steps++ > 0 || !tls->acceptor;
    handshake->in_pool = true;
    thread_pool_add(tls->runtime->threads, &handshake->job, urgent);
}

/* False if it was too late. */
static bool cancel_step(struct stream_tls *tls)
{
    struct handshake *handshake = tls->handshake;
    if (handshake && handshake->in_pool &&
        thread_pool_cancel(tls->runtime->threads, &handshake->job))
        handshake->in_pool = false;
    return !handshake || !handshake->in_pool;
}

/* Positive once there is something for a step to work on. */
static ssize_t await_input(struct stream_tls *tls)
{
    bool speaks_first = !tls->handshake && !tls->acceptor;
    if (speaks_first || buf_len(&tls->input) > 0)
        return 1;
    char bytes[READ_SIZE];
    ssize_t len = tls_receive(tls, bytes, sizeof(bytes));
    if (len > 0)
        buf_append(&tls->input, (struct slice){bytes, (size_t)len});
    return len;
}

/* False while some is left. After a failed write, the peer's alert may still be there to read. */
static bool flush(struct stream_tls *tls)
{
    struct buf *output = &tls->handshake->output;
    while (buf_len(output) > 0) {
        ssize_t len = tls_send(tls, buf_slice(output));
        if (len == IO_AGAIN)
            return false;
        buf_consume(output, (size_t)len);
    }
    return true;
}

static ssize_t conclude(struct stream_tls *tls, ssize_t result)
{
    end(tls);
    tls->established = result > 0;
    tls->broken = !tls->established;
    if (tls->established && !tls->acceptor)
        tls_client_established(tls->ssl);
    return result;
}

ssize_t stream_handshake(struct stream *stream)
{
    struct stream_tls *tls = stream->tls;
    if (!tls->handshake && (tls->broken || tls->established))
        return tls->broken ? IO_ERROR : 1;
    if (tls->acceptor && !tls_runtime_admit(tls->runtime, stream->owner))
        return IO_AGAIN;
    for (;;) {
        struct handshake *handshake = tls->handshake;
        if (handshake && handshake->in_pool &&
            (socket_read_may_succeed(stream) || tls_layer_has_input(tls->carrier)))
            thread_pool_await(tls->runtime->threads, &handshake->job);
        if (handshake && handshake->in_pool) {
            stream_watch(stream);
            /* In a long queue, work for apps that have left would make the rest give up too. */
            bool is_futile = tls->acceptor && handshake->steps == 1 && stream->hung_up;
            return is_futile && cancel_step(tls) ? conclude(tls, IO_EOF) : IO_AGAIN;
        }
        if (handshake && !flush(tls))
            return IO_AGAIN;
        if (handshake && handshake->result != IO_AGAIN)
            return conclude(tls, handshake->result);
        ssize_t len = await_input(tls);
        if (len <= 0)
            return len == IO_AGAIN ? len : conclude(tls, len);
        if (!handshake)
            begin(tls);
        start_step(tls);
    }
}

void handshake_recall(struct stream_tls *tls)
{
    if (tls->handshake && tls->handshake->in_pool)
        thread_pool_finish(tls->runtime->threads, &tls->handshake->job);
}

void handshake_abandon(struct stream_tls *tls)
{
    tls->stream = NULL;
    if (cancel_step(tls)) {
        end(tls);
        tls_destroy(tls);
        return;
    }
    pthread_mutex_lock(&tls->handshake->lock);
    tls->handshake->fd = -1;
    pthread_mutex_unlock(&tls->handshake->lock);
    thread_pool_await(tls->runtime->threads, &tls->handshake->job);
}
