/* Moves bytes between plain sockets inside the kernel, through a bounded set of pipes. */
#pragma once

#include "net/stream.h"

struct pipe {
    int read_end, write_end;
    size_t held;
    struct pipe *next;
};

struct pipe_store {
    struct pipe *spare;
    unsigned open;
    mono_t last_use;
    struct task task; /* closes the spare ones after a quiet moment */
};

void pipe_store_init(struct pipe_store *, struct loop *);
/* Closes the spare pipes. False if it had none. */
bool pipe_store_shed(struct pipe_store *);

/* NULL if there is none to be had; copy instead. */
struct pipe *pipe_take(struct pipe_store *);
/* Discards what it holds. */
void pipe_give(struct pipe_store *, struct pipe *);

/* Like stream_read(), into an empty pipe. */
ssize_t pipe_fill(struct pipe *, struct stream *from, uint64_t most);
/* Like stream_flush(). */
ssize_t pipe_flush(struct pipe *, struct stream *to);
