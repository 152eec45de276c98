/* Blocks of memory that are freed together. */
#pragma once

#include <stddef.h>

/* Zeroed is empty. */
struct arena {
    struct arena_block *blocks;
};

/* The block is zeroed. */
void *arena_alloc(struct arena *, size_t size) __attribute__((returns_nonnull));
void *arena_copy(struct arena *, const void *bytes, size_t size) __attribute__((returns_nonnull));
char *arena_printf(struct arena *, const char *format, ...)
    __attribute__((returns_nonnull, format(printf, 2, 3)));
void arena_clear(struct arena *);
