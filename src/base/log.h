/* The daemon's own messages, on standard error, and the access log. */
#pragma once

#include "base/log_sink.h"

enum log_level {
    LEVEL_ERROR,
    LEVEL_WARN,
    LEVEL_INFO,
    LEVEL_DEBUG,
};

#define LOG_RATE_SLOTS 32
#define LOG_LINES_PER_FORMAT 30

struct log {
    enum log_level level;
    bool journal; /* priority prefixes in place of timestamps */
    struct log_sink messages;
    struct log_sink access; /* off until redirected */

    struct task summary;
    struct log_rate {
        const char *format;
        unsigned written;
        unsigned hashes[LOG_LINES_PER_FORMAT]; /* of the lines written */
    } rates[LOG_RATE_SLOTS];
    unsigned suppressed;
    mono_t rates_end;
};

void log_init(struct log *, struct loop *);
void log_destroy(struct log *);

/* Writes one line, with control bytes escaped. Use it for a change of state: it is never dropped.
 */
void log_at(struct log *, enum log_level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * A warning that traffic can cause at any rate. In each period the same text is written a few
 * times, and the same format a few more. One line then counts the rest.
 */
void log_warn(struct log *, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(log, ...) log_at(log, LEVEL_ERROR, __VA_ARGS__)
#define log_info(log, ...) log_at(log, LEVEL_INFO, __VA_ARGS__)
#define log_debug(log, ...) log_at(log, LEVEL_DEBUG, __VA_ARGS__)

/* Appends `text` with each byte outside printable ASCII written as \xNN. */
void log_append_escaped(struct buf *, struct slice text);
