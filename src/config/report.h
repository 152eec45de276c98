/* How a fault in the file is put to its author. */
#pragma once

#include "base/problem.h"

/* Counted from 1. Line 0 is nowhere in the file. */
struct position {
    unsigned line, column;
    const char *file; /* NULL for the file that is being reported on */
};

struct report {
    const char *file;
    struct problem *problem;
};

/* Like fail(), after "FILE:LINE:COLUMN: ". */
bool fail_at(const struct report *, struct position, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* "line N", with " of FILE" unless `there` is in the same file as `here`. */
struct problem line_seen_from(struct position there, struct position here);

struct quoted {
    char text[288];
};

/* The author's text in quotes, fit for a log: cut short, escaped, and without USER:PASSWORD. */
struct quoted quote(const char *text);
