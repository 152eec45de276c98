/* Why something failed, as one line for a person. */
#pragma once

#include <stdbool.h>

struct problem {
    char text[1024];
};

/* Fills in the problem and returns false, so that a failure is one statement. */
bool fail(struct problem *, const char *format, ...) __attribute__((format(printf, 2, 3)));
