/* A byte queue that grows as needed and holds memory only while it holds bytes. */
#pragma once

#include "base/budget.h"
#include "base/slice.h"

#define SMALLEST_BLOCK_BITS 10
#define BUF_SIZE_CLASSES 9 /* 1 KiB to 256 KiB */

/* What the buffers of one loop share: spare blocks, and a count of those in use. */
struct buf_store {
    struct recycler by_size[BUF_SIZE_CLASSES];
    struct budget budget;
};

/* Zeroed is empty. Set `store` to recycle its memory; without one it uses malloc. */
struct buf {
    char *data;
    struct buf_store *store;
    uint32_t start, end, capacity;
};

static inline size_t buf_len(const struct buf *buf)
{
    return buf->end - buf->start;
}

/* The contents, valid until the buffer next changes. */
static inline struct slice buf_slice(const struct buf *buf)
{
    return (struct slice){buf->data ? buf->data + buf->start : "", buf_len(buf)};
}

/* As budget_allowance(). A buffer with no store has no budget. */
static inline size_t buf_allowance(const struct buf *buf, size_t wanted)
{
    return buf->store ? budget_allowance(&buf->store->budget, wanted) : wanted;
}

/* The slow halves of the inline functions below. */
void buf_release_block(struct buf *);
void buf_move_to_smaller_block(struct buf *);
void buf_grow(struct buf *, size_t room);

/* Room for `len` more bytes; buf_commit() then keeps those that were filled in. */
static inline char *buf_reserve(struct buf *buf, size_t len)
{
    if (buf->capacity - buf->end < MAX(len, 1))
        buf_grow(buf, len);
    return buf->data + buf->end;
}

static inline void buf_commit(struct buf *buf, size_t len)
{
    buf->end += (uint32_t)len;
}

static inline void buf_append(struct buf *buf, struct slice bytes)
{
    if (bytes.len == 0)
        return;
    memcpy(buf_reserve(buf, bytes.len), bytes.ptr, bytes.len);
    buf_commit(buf, bytes.len);
}

void buf_append_number(struct buf *, uint64_t number);
void buf_printf(struct buf *, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Drops the first `len` bytes. The memory goes with the last of them, and slices of it too. */
void buf_consume(struct buf *, size_t len);
/* Keeps only the first `len`. */
void buf_truncate(struct buf *, size_t len);

static inline void buf_clear(struct buf *buf)
{
    if (buf->data)
        buf_release_block(buf);
}

/* Moves a few bytes out of a large block, for an owner that is about to wait. */
static inline void buf_shrink(struct buf *buf)
{
    if (buf->capacity / 4 >= MAX(buf_len(buf), (size_t)1 << SMALLEST_BLOCK_BITS))
        buf_move_to_smaller_block(buf);
}

void buf_store_clear(struct buf_store *);
