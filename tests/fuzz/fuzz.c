#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

void property_failed(const char *property, const char *file, int line)
{
    (void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, property);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_input((struct slice){(const char *)data, size});
    return 0;
}

struct feed feed_start(struct slice input, size_t largest_step)
{
    struct feed feed = {.input = input, .largest_step = largest_step};
    for (size_t i = 0; i < MIN(input.len, 64); i++)
        feed.random = feed.random * 31 + (uint8_t)input.ptr[i];
    return feed;
}

size_t small_step(struct slice input)
{
    return 1 + input.len / 64;
}

bool feed_next(struct feed *feed, size_t offset, struct slice *bytes)
{
    if (feed->arrived == feed->input.len)
        return false;
    feed->random = feed->random * 1664525 + 1013904223;
    size_t step = feed->largest_step ? 1 + (feed->random >> 8) % feed->largest_step : UINT32_MAX;
    feed->arrived = MIN(feed->arrived + step, feed->input.len);

    size_t len = feed->arrived - offset;
    free(feed->copy);
    feed->copy = memcpy(xmalloc(len), feed->input.ptr + offset, len);
    *bytes = (struct slice){feed->copy, len};
    return true;
}

void feed_end(struct feed *feed)
{
    free(feed->copy);
}

bool slice_is_within(struct slice part, struct slice whole)
{
    return part.len == 0 || (part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len);
}

bool has_only_crlf(struct slice text)
{
    for (size_t end; (end = slice_find(text, '\n')) < text.len; text = slice_from(text, end + 1)) {
        if (end == 0 || text.ptr[end - 1] != '\r' || !is_one_line(slice_first(text, end - 1)))
            return false;
    }
    return is_one_line(text);
}

bool is_one_line(struct slice text)
{
    return slice_find(text, '\r') == text.len && slice_find(text, '\n') == text.len &&
           slice_find(text, '\0') == text.len;
}
