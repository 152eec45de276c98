#include "config/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"

#define MAX_QUOTED 60

bool fail_at(const struct report *report, struct position at, const char *format, ...)
{
    struct problem cause;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause.text, sizeof(cause.text), format, args);
    va_end(args);
    if (at.line == 0)
        return fail(report->problem, "%s: %s", report->file, cause.text);
    return fail(report->problem, "%s:%u:%u: %s", report->file, at.line, at.column, cause.text);
}

struct quoted quote(const char *text)
{
    const char *after_secret = strrchr(text, '@');
    struct slice shown = slice_of(after_secret ? after_secret : text);
    struct buf escaped = {0};
    log_append_escaped(&escaped, slice_first(shown, MAX_QUOTED));

    struct quoted quoted;
    (void)snprintf(quoted.text, sizeof(quoted.text), "\"%s%.*s%s\"%s", after_secret ? "***" : "",
                   SLICE_ARGS(buf_slice(&escaped)), shown.len > MAX_QUOTED ? "..." : "",
                   buf_len(&escaped) > MIN(shown.len, MAX_QUOTED) ? " (not plain ASCII)" : "");
    buf_clear(&escaped);
    return quoted;
}
