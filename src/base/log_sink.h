/*
 * Somewhere to write lines that never holds up the loop. Lines wait in a bounded buffer and are
 * written together, at the end of the turn or when it is full; those that a stalled reader or a
 * full disk won't take are dropped whole, and counted.
 */
#pragma once

#include "base/loop.h"

struct log_sink {
    int fd; /* -1 while off */
    uint64_t dropped;
    bool gathers; /* lines for a file may wait a moment, if it has just been written to */
    const struct log_sink *sibling; /* may write to the same place; NULL for none */

    enum {
        SINK_FILE,
        SINK_DIRECT, /* a descriptor that is non-blocking */
        SINK_SOCKET,
        SINK_SHARED, /* blocking, and other processes rely on that */
    } kind;
    int own_fd; /* `fd`, or standard error opened again as non-blocking */
    struct task task;
    struct buf waiting;
    mono_t flushed_at;
    bool mid_line; /* the last write ended inside a line */
};

/* Starts off. */
void log_sink_init(struct log_sink *, struct loop *);

/*
 * Flushes, then writes to `fd` from now on, starting with any lines that still wait; -1 is off.
 * Owns every fd but standard error, and those must be non-blocking.
 */
void log_sink_redirect(struct log_sink *, int fd);

/* `line` has no newline. */
void log_sink_write(struct log_sink *, struct slice line);

void log_sink_destroy(struct log_sink *);
