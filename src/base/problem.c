#include "base/problem.h"

#include <stdarg.h>
#include <stdio.h>

bool fail(struct problem *problem, const char *format, ...)
{
    /* Through a copy, so that a caller can quote the problem that it is rewording. */
    struct problem worded;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(worded.text, sizeof(worded.text), format, args);
    va_end(args);
    *problem = worded;
    return false;
}
