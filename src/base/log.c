#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>
#include <uthash.h>

#include "base/json_writer.h"

#define RATE_PERIOD (10 * SECOND)
#define LINES_PER_TEXT 10
#define MAX_MESSAGE 2048

static const char *const log_level_names[] = {"error", "warn", "info", "debug"};

void log_append_escaped(struct buf *line, struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.ptr[i];
        if (byte < ' ' || byte > '~')
            buf_printf(line, "\\x%02x", byte);
        else
            buf_append(line, (struct slice){text.ptr + i, 1});
    }
}

static void write_line(struct log *log, enum log_level level, const char *message)
{
    static const int syslog_priorities[] = {3, 4, 6, 7};
    struct buf line = loop_buf(log->summary.loop);
    if (log->journal) {
        buf_printf(&line, "<%d>", syslog_priorities[level]);
    } else {
        append_time(&line, wall_now());
        buf_printf(&line, " %s: ", log_level_names[level]);
    }
    log_append_escaped(&line, slice_of(message));
    log_sink_write(&log->messages, buf_slice(&line));
    buf_clear(&line);
}

static void end_rate_period(struct log *log)
{
    if (log->suppressed > 0) {
        char message[64];
        (void)snprintf(message, sizeof(message), "%u repeated messages suppressed",
                       log->suppressed);
        write_line(log, LEVEL_WARN, message);
    }
    memset(log->rates, 0, sizeof(log->rates));
    log->suppressed = 0;
}

static void run_summary(struct task *task)
{
    struct log *log = CONTAINER_OF(task, struct log, summary);
    if (task_due(task, log->rates_end))
        end_rate_period(log);
}

static bool count_against_rate(struct log *log, const char *format, const char *message)
{
    if (!log->rates[0].format) {
        log->rates_end = task_now(&log->summary) + RATE_PERIOD;
        task_wake_at(&log->summary, log->rates_end);
    }
    struct log_rate *rate = log->rates;
    while (rate->format && rate->format != format && rate < &log->rates[LOG_RATE_SLOTS - 1])
        rate++;
    rate->format = format;

    unsigned hash;
    HASH_VALUE(message, strlen(message), hash);
    unsigned repeats = 0;
    for (unsigned i = 0; i < rate->written; i++)
        repeats += rate->hashes[i] == hash;
    if (repeats == LINES_PER_TEXT || rate->written == LOG_LINES_PER_FORMAT)
        return false;
    rate->hashes[rate->written++] = hash;
    return true;
}

void log_warn(struct log *log, const char *format, ...)
{
    if (log->level < LEVEL_WARN)
        return;
    char message[MAX_MESSAGE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    if (count_against_rate(log, format, message))
        write_line(log, LEVEL_WARN, message);
    else
        log->suppressed++;
}

void log_at(struct log *log, enum log_level level, const char *format, ...)
{
    if (level > log->level)
        return;
    char message[MAX_MESSAGE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    write_line(log, level, message);
}

void log_init(struct log *log, struct loop *loop)
{
    *log = (struct log){.level = LEVEL_INFO};
    task_init(&log->summary, loop, run_summary);
    log_sink_init(&log->messages, loop);
    log_sink_init(&log->access, loop);
    log->access.gathers = true;
    log->messages.sibling = &log->access;
    log->access.sibling = &log->messages;
    log_sink_redirect(&log->messages, STDERR_FILENO);
}

void log_destroy(struct log *log)
{
    end_rate_period(log);
    task_cancel(&log->summary);
    log_sink_destroy(&log->messages);
    log_sink_destroy(&log->access);
}
