#include "base/log_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_WAITING (256 * KIB)
#define MOST_GATHERED (60 * KIB)
/* Between attempts at a reader that is behind, and between writes to a file that gathers. */
#define FLUSH_INTERVAL (20 * MILLISECOND)

static void drop_waiting(struct log_sink *sink)
{
    for (struct slice rest = buf_slice(&sink->waiting); rest.len; sink->dropped++)
        slice_split(&rest, '\n');
    buf_clear(&sink->waiting);
}

/* Whole lines, and no more than a pipe takes in one piece. */
static struct slice next_batch(const struct log_sink *sink)
{
    if (sink->kind == SINK_FILE)
        return buf_slice(&sink->waiting);
    struct slice batch = slice_first(buf_slice(&sink->waiting), PIPE_BUF);
    const char *last_newline = memrchr(batch.ptr, '\n', batch.len);
    return last_newline ? slice_first(batch, (size_t)(last_newline - batch.ptr) + 1) : batch;
}

static ssize_t write_without_waiting(const struct log_sink *sink, struct slice bytes)
{
    if (sink->kind == SINK_SOCKET)
        return send(sink->own_fd, bytes.ptr, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sink->kind != SINK_SHARED)
        return write(sink->own_fd, bytes.ptr, bytes.len);
    int flags = fcntl(sink->own_fd, F_GETFL);
    fcntl(sink->own_fd, F_SETFL, flags | O_NONBLOCK);
    ssize_t written = write(sink->own_fd, bytes.ptr, bytes.len);
    int error = errno;
    fcntl(sink->own_fd, F_SETFL, flags);
    errno = error;
    return written;
}

static bool would_split_a_line(const struct log_sink *sink)
{
    const struct log_sink *other = sink->sibling;
    return other && other->fd == sink->fd && other->mid_line && buf_len(&other->waiting) > 0 &&
           !sink->mid_line;
}

/* Writes what can be written without waiting. */
static void flush(struct log_sink *sink)
{
    sink->flushed_at = task_now(&sink->task);
    while (buf_len(&sink->waiting) > 0 && !would_split_a_line(sink)) {
        struct slice batch = next_batch(sink);
        ssize_t written = write_without_waiting(sink, batch);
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
        task_wake_at(&sink->task, task_now(&sink->task) + FLUSH_INTERVAL);
}

static void run(struct task *task)
{
    flush(CONTAINER_OF(task, struct log_sink, task));
}

void log_sink_init(struct log_sink *sink, struct loop *loop)
{
    *sink = (struct log_sink){.fd = -1, .own_fd = -1, .waiting = loop_buf(loop)};
    task_init(&sink->task, loop, run);
}

/*
 * Other processes share standard error and its flags, so it can't be left non-blocking. A terminal
 * or a pipe can be opened again, with flags of its own, unless it belongs to another user.
 */
static void prepare_standard_error(struct log_sink *sink, mode_t type)
{
    if (S_ISSOCK(type)) {
        sink->kind = SINK_SOCKET;
        return;
    }
    /* Opening the master side of a terminal makes a new terminal. */
    int again = ptsname(STDERR_FILENO)
                    ? -1
                    : open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (again >= 0)
        sink->own_fd = again;
    else
        sink->kind = SINK_SHARED;
}

void log_sink_redirect(struct log_sink *sink, int fd)
{
    flush(sink);
    if (fd == sink->fd)
        return;
    if (fd < 0 || sink->mid_line)
        drop_waiting(sink);
    if (sink->own_fd > STDERR_FILENO)
        close(sink->own_fd);
    sink->fd = sink->own_fd = fd;
    struct stat file;
    sink->kind = fd < 0 || fstat(fd, &file) != 0 || S_ISREG(file.st_mode) ? SINK_FILE : SINK_DIRECT;
    if (fd == STDERR_FILENO && sink->kind != SINK_FILE)
        prepare_standard_error(sink, file.st_mode);
}

void log_sink_write(struct log_sink *sink, struct slice line)
{
    if (sink->fd < 0)
        return;
    if (buf_len(&sink->waiting) + line.len >= MAX_WAITING)
        flush(sink);
    if (buf_len(&sink->waiting) > 0 && buf_len(&sink->waiting) + line.len >= MAX_WAITING) {
        sink->dropped++;
        return;
    }
    /* A full disk cut the last line short; keep this one apart from it. */
    if (sink->mid_line && buf_len(&sink->waiting) == 0)
        buf_append(&sink->waiting, SLICE("\n"));
    buf_append(&sink->waiting, line);
    buf_append(&sink->waiting, SLICE("\n"));
    if (sink->gathers && sink->kind == SINK_FILE && buf_len(&sink->waiting) < MOST_GATHERED &&
        task_now(&sink->task) < sink->flushed_at + FLUSH_INTERVAL)
        task_wake_at(&sink->task, sink->flushed_at + FLUSH_INTERVAL);
    else
        task_wake(&sink->task);
}

void log_sink_destroy(struct log_sink *sink)
{
    log_sink_redirect(sink, -1);
    task_cancel(&sink->task);
}
