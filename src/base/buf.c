#include "base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static struct recycler *recycler_for(const struct buf *buf, size_t capacity)
{
    size_t size_class = (size_t)__builtin_ctzl(capacity) - SMALLEST_BLOCK_BITS;
    return buf->store && size_class < BUF_SIZE_CLASSES ? &buf->store->by_size[size_class] : NULL;
}

void buf_release_block(struct buf *buf)
{
    if (buf->store)
        buf->store->budget.used -= buf->capacity;
    struct recycler *recycler = recycler_for(buf, buf->capacity);
    if (recycler)
        recycler_give(recycler, buf->data, buf->capacity);
    else
        free(buf->data);
    *buf = (struct buf){.store = buf->store};
}

static size_t capacity_for(size_t len)
{
    uint64_t least = MAX(len, (size_t)1 << SMALLEST_BLOCK_BITS);
    uint64_t capacity = UINT64_C(1) << (64 - __builtin_clzll(least - 1));
    assert(capacity <= UINT32_MAX);
    return capacity;
}

/* For a buffer that has none. */
static inline void take_block(struct buf *buf, size_t capacity)
{
    struct recycler *recycler = recycler_for(buf, capacity);
    if (buf->store)
        buf->store->budget.used += capacity;
    buf->capacity = (uint32_t)capacity;
    buf->data = recycler ? recycler_take(recycler, capacity) : xmalloc(capacity);
}

/* Out of line, since most buffers only ever take their first block. */
__attribute__((noinline)) static void make_room(struct buf *buf, size_t room)
{
    struct slice held = buf_slice(buf);
    size_t capacity = capacity_for(held.len + room);
    if (capacity <= buf->capacity) {
        memmove(buf->data, held.ptr, held.len);
    } else {
        struct buf larger = {.store = buf->store};
        take_block(&larger, capacity);
        memcpy(larger.data, held.ptr, held.len);
        buf_release_block(buf);
        *buf = larger;
    }
    buf->start = 0;
    buf->end = (uint32_t)held.len;
}

void buf_grow(struct buf *buf, size_t room)
{
    if (buf->data)
        make_room(buf, room);
    else
        take_block(buf, capacity_for(room));
}

void buf_move_to_smaller_block(struct buf *buf)
{
    struct buf small = {.store = buf->store};
    buf_append(&small, buf_slice(buf));
    buf_clear(buf);
    *buf = small;
}

void buf_append_number(struct buf *buf, uint64_t number)
{
    size_t len = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        len++;
    char *digits = buf_reserve(buf, len);
    buf_commit(buf, len);
    for (; len > 0; number /= 10)
        digits[--len] = (char)('0' + number % 10);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t room = 128;;) {
        va_list args;
        va_start(args, format);
        int len = vsnprintf(buf_reserve(buf, room), room, format, args);
        va_end(args);
        assert(len >= 0);
        if ((size_t)len < room) {
            buf_commit(buf, (size_t)len);
            return;
        }
        room = (size_t)len + 1;
    }
}

void buf_consume(struct buf *buf, size_t len)
{
    assert(len <= buf_len(buf));
    buf->start += (uint32_t)len;
    if (buf->start == buf->end)
        buf_clear(buf);
}

void buf_truncate(struct buf *buf, size_t len)
{
    assert(len <= buf_len(buf));
    buf->end = buf->start + (uint32_t)len;
    buf_consume(buf, 0);
}

void buf_store_clear(struct buf_store *store)
{
    for (size_t i = 0; i < BUF_SIZE_CLASSES; i++)
        recycler_clear(&store->by_size[i]);
}
