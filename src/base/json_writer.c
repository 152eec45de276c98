#include "base/json_writer.h"

static void append_byte(struct buf *out, char byte)
{
    buf_append(out, (struct slice){&byte, 1});
}

static inline void put_key(struct buf *out, const char *key)
{
    struct slice so_far = buf_slice(out);
    if (so_far.len > 0 && so_far.ptr[so_far.len - 1] != '{' && so_far.ptr[so_far.len - 1] != '[')
        append_byte(out, ',');
    if (!key)
        return;
    size_t len = strlen(key);
    char *quoted = buf_reserve(out, len + 3);
    quoted[0] = '"';
    mempcpy(mempcpy(quoted + 1, key, len), "\":", 2);
    buf_commit(out, len + 3);
}

static void put_word(struct buf *out, const char *key, struct slice word)
{
    put_key(out, key);
    buf_append(out, word);
}

void put_null(struct buf *out, const char *key)
{
    put_word(out, key, SLICE("null"));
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
    put_word(out, key, value ? SLICE("true") : SLICE("false"));
}

static bool needs_escape(char byte)
{
    return byte == '"' || byte == '\\' || (unsigned char)byte < ' ';
}

void put_text(struct buf *out, const char *key, struct slice text)
{
    put_open(out, key, '"');
    while (text.len > 0) {
        size_t plain = 0;
        while (plain < text.len && !needs_escape(text.ptr[plain]))
            plain++;
        buf_append(out, slice_first(text, plain));
        if (plain == text.len)
            break;
        buf_printf(out, "\\u%04x", (unsigned)text.ptr[plain]);
        text = slice_from(text, plain + 1);
    }
    put_close(out, '"');
}

void put_string(struct buf *out, const char *key, const char *text)
{
    if (text)
        put_text(out, key, slice_of(text));
    else
        put_null(out, key);
}

/* The last `count` digits of the number, with leading zeros. */
static void fill_digits(char *digits, size_t count, int64_t number)
{
    for (; count > 0; number /= 10)
        digits[--count] = (char)('0' + number % 10);
}

void put_milliseconds(struct buf *out, const char *key, duration_t duration)
{
    if (duration < 0) {
        put_null(out, key);
        return;
    }
    char fraction[] = ".000";
    fill_digits(fraction + 1, 3, duration % MILLISECOND);
    size_t len = strlen(".000");
    while (len > strlen(".0") && fraction[len - 1] == '0')
        len--;
    put_number(out, key, (uint64_t)(duration / MILLISECOND));
    buf_append(out, (struct slice){fraction, len});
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
        put_null(out, key);
        return;
    }
    put_key(out, key);
    append_seconds(out, MAX(duration, 0));
}

void put_limit(struct buf *out, const char *key, unsigned limit)
{
    if (limit == UNLIMITED)
        put_null(out, key);
    else
        put_number(out, key, limit);
}

/* Each line of the access log has one, and strftime() would cost as much as all the rest. */
void append_time(struct buf *out, wall_t time)
{
    time_t seconds = time / SECOND;
    struct tm parts;
    gmtime_r(&seconds, &parts);
    char text[] = "YYYY-MM-DDThh:mm:ss.sssZ";
    fill_digits(text, 4, parts.tm_year + 1900);
    fill_digits(text + 5, 2, parts.tm_mon + 1);
    fill_digits(text + 8, 2, parts.tm_mday);
    fill_digits(text + 11, 2, parts.tm_hour);
    fill_digits(text + 14, 2, parts.tm_min);
    fill_digits(text + 17, 2, parts.tm_sec);
    fill_digits(text + 20, 3, time % SECOND / MILLISECOND);
    buf_append(out, (struct slice){text, sizeof(text) - 1});
}

void put_time(struct buf *out, const char *key, wall_t time)
{
    if (time == 0) {
        put_null(out, key);
        return;
    }
    put_open(out, key, '"');
    append_time(out, time);
    put_close(out, '"');
}
