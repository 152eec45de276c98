#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

/* A recycled block would hide a use after free from the sanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define RECYCLER_LIMIT ((size_t)0)
#else
#define RECYCLER_LIMIT (1 * MIB)
#endif

void *must_exist(void *allocated)
{
    if (!allocated) {
        (void)fputs("keepwarm: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *xmalloc(size_t size)
{
    return must_exist(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return must_exist(calloc(MAX(count, 1), size));
}

void *xrealloc(void *block, size_t size)
{
    return must_exist(realloc(block, MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return must_exist(strdup(text));
}

char *xstrndup(const char *text, size_t len)
{
    return must_exist(strndup(text, len));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    return must_exist(len < 0 ? NULL : text);
}

void *recycler_take(struct recycler *recycler, size_t size)
{
    void **block = recycler->first;
    if (!block)
        return xmalloc(size);
    recycler->first = *block;
    recycler->bytes -= size;
    return block;
}

void recycler_give(struct recycler *recycler, void *block, size_t size)
{
    if (recycler->bytes + size > RECYCLER_LIMIT) {
        free(block);
        return;
    }
    *(void **)block = recycler->first;
    recycler->first = block;
    recycler->bytes += size;
}

void recycler_clear(struct recycler *recycler)
{
    while (recycler->first) {
        void **block = recycler->first;
        recycler->first = *block;
        free(block);
    }
    recycler->bytes = 0;
}
