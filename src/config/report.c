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
    const char *file = at.file ? at.file : report->file;
    if (at.line == 0)
        return fail(report->problem, "%s: %s", file, cause.text);
    return fail(report->problem, "%s:%u:%u: %s", file, at.line, at.column, cause.text);
}

struct problem line_seen_from(struct position there, struct position here)
{
    struct problem words;
    if (there.file == here.file)
        fail(&words, "line %u", there.line);
    else
        fail(&words, "line %u of %s", there.line, there.file);
    return words;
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
