/*
 * Waking for each packet of a large body costs more than moving it. While such a body flows fast,
 * the kernel is told to wake the reader only for a batch. That never holds a byte for more than a
 * moment, and never the last one, since no more is awaited than the sender has announced.
 */
#pragma once

#include "net/stream.h"

/* Zeroed is not waiting. */
struct read_batch {
    mono_t until;
    uint64_t left; /* at the last wait */
};

/* Before each read. */
void read_batch_check(struct read_batch *, struct stream *);
/* After a read that gave IO_AGAIN. At least `left` more bytes must be sure to come. */
void read_batch_wait(struct read_batch *, struct stream *, uint64_t left);
/* Before the stream is put to another use. */
void read_batch_end(struct read_batch *, struct stream *);
