/* How a fault in the file is put to its author. */
#pragma once

#include "base/problem.h"

/* Counted from 1. Line 0 is nowhere in the file. */
struct position {
    unsigned line, column;
};

struct report {
    const char *file;
    struct problem *problem;
};

/* Like fail(), after "FILE:LINE:COLUMN: ". */
bool fail_at(const struct report *, struct position, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

struct quoted {
    char text[288];
};

/* The author's text in quotes, fit for a log: cut short, escaped, and without USER:PASSWORD. */
struct quoted quote(const char *text);
