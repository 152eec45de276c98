/* Allocation. It never fails: the limits bound memory, so running out of it aborts. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *block, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrndup(const char *text, size_t len) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((returns_nonnull, format(printf, 1, 2)));

/* For a library's constructor that fails only when memory runs out. */
void *must_exist(void *allocated) __attribute__((returns_nonnull));

/* Keeps freed blocks of one size, so that steady traffic allocates nothing. Zeroed is empty. */
struct recycler {
    void *first;
    size_t bytes;
};

/* The block is not cleared. Every call on one recycler passes the same size. */
void *recycler_take(struct recycler *, size_t size) __attribute__((returns_nonnull));
void recycler_give(struct recycler *, void *block, size_t size);
void recycler_clear(struct recycler *);
