/* What the fuzz targets share. Each checks properties of one parser; a broken one aborts. */
#pragma once

#include "base/buf.h"

#define REQUIRE(property) ((property) ? (void)0 : property_failed(#property, __FILE__, __LINE__))

_Noreturn void property_failed(const char *property, const char *file, int line);

/* Each target defines this. */
void check_input(struct slice input);

/* libFuzzer's name for it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Hands out ever longer prefixes of an input, as reads from a socket would. */
struct feed {
    struct slice input;
    size_t largest_step;
    size_t arrived;
    uint32_t random;
    char *copy;
};

/* The steps follow from the input alone, so that a find can be replayed. 0 gives it whole. */
struct feed feed_start(struct slice input, size_t largest_step);

/* A step that is small, yet keeps the copying of a large input linear. */
size_t small_step(struct slice input);

/*
 * What has arrived after one more step, from `offset` on; false at the end. It is a new block of
 * exactly that size each time, so ASan sees a read past the end or through an older slice.
 */
bool feed_next(struct feed *, size_t offset, struct slice *bytes);
void feed_end(struct feed *);

bool slice_is_within(struct slice part, struct slice whole);
/* Whether it has no NUL, and CR and LF only together: then all readers see the same lines. */
bool has_only_crlf(struct slice text);
bool is_one_line(struct slice text);
