#include "net/pipe.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/stream_socket.h"

#define MAX_PIPES 32
#define PIPE_CAPACITY (1 * MIB)
#define SPARE_LIFETIME SECOND

static void close_pipe(struct pipe_store *store, struct pipe *pipe)
{
    close(pipe->read_end);
    close(pipe->write_end);
    free(pipe);
    store->open--;
}

bool pipe_store_shed(struct pipe_store *store)
{
    bool had_any = store->spare != NULL;
    for (struct pipe *pipe; (pipe = store->spare);) {
        store->spare = pipe->next;
        close_pipe(store, pipe);
    }
    task_cancel(&store->task);
    return had_any;
}

static void shed_when_quiet(struct task *task)
{
    struct pipe_store *store = CONTAINER_OF(task, struct pipe_store, task);
    if (task_due(task, store->last_use + SPARE_LIFETIME))
        pipe_store_shed(store);
}

void pipe_store_init(struct pipe_store *store, struct loop *loop)
{
    *store = (struct pipe_store){0};
    task_init(&store->task, loop, shed_when_quiet);
}

struct pipe *pipe_take(struct pipe_store *store)
{
    struct pipe *pipe = store->spare;
    if (pipe) {
        store->spare = pipe->next;
        return pipe;
    }
    int ends[2];
    if (store->open == MAX_PIPES || pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0)
        return NULL;
    fcntl(ends[0], F_SETPIPE_SZ, (int)PIPE_CAPACITY);
    pipe = xmalloc(sizeof(*pipe));
    *pipe = (struct pipe){.read_end = ends[0], .write_end = ends[1]};
    store->open++;
    return pipe;
}

void pipe_give(struct pipe_store *store, struct pipe *pipe)
{
    /* Its bytes must never reach another client. */
    if (pipe->held > 0) {
        close_pipe(store, pipe);
        return;
    }
    pipe->next = store->spare;
    store->spare = pipe;
    store->last_use = task_now(&store->task);
    task_wake_at(&store->task, store->last_use + SPARE_LIFETIME);
}

ssize_t pipe_fill(struct pipe *pipe, struct stream *from, uint64_t most)
{
    if (!socket_read_may_succeed(from))
        return IO_AGAIN;
    ssize_t len = socket_read_result(from, splice(from->fd, NULL, pipe->write_end, NULL,
                                                  MIN(most, PIPE_CAPACITY), SPLICE_F_NONBLOCK));
    if (len > 0)
        pipe->held = (size_t)len;
    return len;
}

ssize_t pipe_flush(struct pipe *pipe, struct stream *to)
{
    while (pipe->held > 0) {
        if (!to->writable)
            return IO_AGAIN;
        ssize_t len = socket_write_result(
            to, splice(pipe->read_end, NULL, to->fd, NULL, pipe->held, SPLICE_F_NONBLOCK));
        if (len < 0)
            return len;
        pipe->held -= (size_t)len;
    }
    return 1;
}
