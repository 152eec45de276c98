#include "net/read_batch.h"

#include <sys/socket.h>

#define BATCH (256 * KIB)
/* A sender that gave less than this since the last wait is slow, and is read as it comes. */
#define LEAST_BURST (8 * KIB)
#define LONGEST_WAIT MILLISECOND
/* OpenSSL may hold most of a record already, and so may the TLS to a parent proxy. */
#define HELD_BY_TLS (34 * KIB)

static void wake_for(const struct stream *stream, uint64_t bytes)
{
    setsockopt(stream->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){(int)bytes}, sizeof(int));
}

void read_batch_end(struct read_batch *batch, struct stream *stream)
{
    if (!batch->until)
        return;
    batch->until = 0;
    wake_for(stream, 1);
    stream->readable = true;
}

void read_batch_check(struct read_batch *batch, struct stream *stream)
{
    if (batch->until && (stream->readable || task_due(stream->owner, batch->until)))
        read_batch_end(batch, stream);
}

void read_batch_wait(struct read_batch *batch, struct stream *stream, uint64_t left)
{
    uint64_t unsure = stream->tls ? HELD_BY_TLS : 0;
    bool is_fast = batch->left >= left + LEAST_BURST;
    batch->left = left;
    if (batch->until || !is_fast || left < unsure + 4 * LEAST_BURST)
        return;
    wake_for(stream, MIN(left - unsure, BATCH));
    batch->until = task_now(stream->owner) + LONGEST_WAIT;
    task_wake_at(stream->owner, batch->until);
}
