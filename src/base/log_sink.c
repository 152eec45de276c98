#include "base/log_sink.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define MAX_WAITING (256 * KIB)
#define RETRY_INTERVAL (20 * MILLISECOND)

static void drop_waiting(struct log_sink *sink)
{
    for (struct slice rest = buf_slice(&sink->waiting); rest.len; sink->dropped++)
        slice_split(&rest, '\n');
    buf_clear(&sink->waiting);
}

/* Whole lines, and no more than a pipe that polls as writable is sure to take. */
static struct slice next_batch(const struct log_sink *sink)
{
    struct slice batch = slice_first(buf_slice(&sink->waiting), PIPE_BUF);
    const char *last_newline = memrchr(batch.ptr, '\n', batch.len);
    return last_newline ? slice_first(batch, (size_t)(last_newline - batch.ptr) + 1) : batch;
}

/* Writes what can be written without waiting. */
static void flush(struct log_sink *sink)
{
    while (buf_len(&sink->waiting) > 0) {
        /* Standard error is shared with other processes, so it can't be made non-blocking. */
        if (poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, 0) != 1)
            break;
        struct slice batch = next_batch(sink);
        ssize_t written = write(sink->fd, batch.ptr, batch.len);
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (written <= 0) {
            drop_waiting(sink);
            return;
        }
        sink->mid_line = batch.ptr[written - 1] != '\n';
        buf_consume(&sink->waiting, (size_t)written);
    }
    if (buf_len(&sink->waiting) > 0)
        task_wake_at(&sink->task, task_now(&sink->task) + RETRY_INTERVAL);
}

static void run(struct task *task)
{
    flush(CONTAINER_OF(task, struct log_sink, task));
}

void log_sink_init(struct log_sink *sink, struct loop *loop)
{
    *sink = (struct log_sink){.fd = -1, .waiting = loop_buf(loop)};
    task_init(&sink->task, loop, run);
}

void log_sink_redirect(struct log_sink *sink, int fd)
{
    flush(sink);
    if (fd == sink->fd)
        return;
    drop_waiting(sink);
    if (sink->fd > STDERR_FILENO)
        close(sink->fd);
    sink->fd = fd;
}

void log_sink_write(struct log_sink *sink, struct slice line)
{
    if (sink->fd < 0)
        return;
    if (buf_len(&sink->waiting) + line.len >= MAX_WAITING) {
        sink->dropped++;
        return;
    }
    /* A full disk cut the last line short; keep this one apart from it. */
    if (sink->mid_line && buf_len(&sink->waiting) == 0)
        buf_append(&sink->waiting, SLICE("\n"));
    buf_append(&sink->waiting, line);
    buf_append(&sink->waiting, SLICE("\n"));
    task_wake(&sink->task);
}

void log_sink_destroy(struct log_sink *sink)
{
    log_sink_redirect(sink, -1);
    task_cancel(&sink->task);
}
