#include "base/json_writer.h"

static void append_byte(struct buf *out, char byte)
{
    buf_append(out, (struct slice){&byte, 1});
}

static void put_key(struct buf *out, const char *key)
{
    struct slice so_far = buf_slice(out);
    if (so_far.len > 0 && so_far.ptr[so_far.len - 1] != '{' && so_far.ptr[so_far.len - 1] != '[')
        append_byte(out, ',');
    if (!key)
        return;
    append_byte(out, '"');
    buf_append(out, slice_of(key));
    buf_append(out, SLICE("\":"));
}

static void put_word(struct buf *out, const char *key, const char *word)
{
    put_key(out, key);
    buf_append(out, slice_of(word));
}

void put_open(struct buf *out, const char *key, char bracket)
{
    put_key(out, key);
    append_byte(out, bracket);
}

void put_close(struct buf *out, char bracket)
{
    append_byte(out, bracket);
}

void put_number(struct buf *out, const char *key, uint64_t number)
{
    put_key(out, key);
    buf_append_number(out, number);
}

void put_bool(struct buf *out, const char *key, bool value)
{
    put_word(out, key, value ? "true" : "false");
}

void put_string(struct buf *out, const char *key, const char *text)
{
    if (!text) {
        put_word(out, key, "null");
        return;
    }
    put_open(out, key, '"');
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            buf_printf(out, "\\u%04x", (unsigned)*text);
        else
            append_byte(out, *text);
    }
    put_close(out, '"');
}

void append_seconds(struct buf *out, duration_t duration)
{
    buf_append_number(out, (uint64_t)(duration / SECOND));
    duration_t rest = duration % SECOND;
    if (rest > 0)
        append_byte(out, '.');
    for (duration_t place = SECOND / 10; rest > 0; rest %= place, place /= 10)
        append_byte(out, (char)('0' + rest / place));
}

void put_seconds(struct buf *out, const char *key, duration_t duration)
{
    if (duration >= NEVER) {
        put_word(out, key, "null");
        return;
    }
    put_key(out, key);
    append_seconds(out, MAX(duration, 0));
}

void put_limit(struct buf *out, const char *key, unsigned limit)
{
    if (limit == UNLIMITED)
        put_word(out, key, "null");
    else
        put_number(out, key, limit);
}

void put_time(struct buf *out, const char *key, wall_t time)
{
    if (time == 0) {
        put_word(out, key, "null");
        return;
    }
    time_t seconds = time / SECOND;
    struct tm parts;
    char text[32];
    strftime(text, sizeof(text), "%FT%T", gmtime_r(&seconds, &parts));
    put_key(out, key);
    buf_printf(out, "\"%s.%03dZ\"", text, (int)(time % SECOND / MILLISECOND));
}
