#include "config/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/slice.h"
#include "config/report.h"

#define DAY (24 * HOUR)
#define MAX_DURATION (365 * DAY)
#define MAX_SIZE (MIB * MIB)

struct unit {
    int64_t scale;
    const char *names; /* the first is canonical */
};

/* Largest first. */
static const struct unit time_units[] = {
    {DAY, "d day days"},
    {HOUR, "h hr hrs hour hours"},
    {MINUTE, "m min mins minute minutes"},
    {SECOND, "s sec secs second seconds"},
    {MILLISECOND, "ms msec msecs millis millisecond milliseconds"},
    {0},
};

static const struct unit size_units[] = {
    {1024 * MIB, "GiB g gb gi"},
    {MIB, "MiB m mb mi"},
    {KIB, "KiB k kb ki"},
    {1, "B byte bytes"},
    {0},
};

static const struct unit *find_unit(const struct unit *units, struct slice name)
{
    for (const struct unit *unit = units; unit->scale; unit++) {
        for (struct slice names = slice_of(unit->names); names.len > 0;) {
            if (slice_equal_nocase(slice_split(&names, ' '), name))
                return unit;
        }
    }
    return NULL;
}

/* Takes a decimal number off the front of `text`. */
static bool take_number(const char **text, double *number)
{
    char *end;
    *number = strtod(*text, &end);
    size_t len = strspn(*text, "0123456789.");
    bool is_decimal = len > 0 && end == *text + len;
    *text += len;
    return is_decimal;
}

static bool parse_bare_number(const char *text, double *number)
{
    return take_number(&text, number) && !*text;
}

/* Adds up terms such as "1h 30m", whose units must get smaller. */
static bool sum_terms(const char *text, const struct unit *units, double *sum)
{
    *sum = 0;
    do {
        double number;
        if (!take_number(&text, &number))
            return false;
        struct slice name = {text + strspn(text, " "), 0};
        while (isalpha((unsigned char)name.ptr[name.len]))
            name.len++;
        const struct unit *unit = find_unit(units, name);
        if (!unit)
            return false;
        *sum += number * (double)unit->scale;
        units = unit + 1;
        text = name.ptr + name.len;
        text += strspn(text, " ");
    } while (*text);
    return true;
}

bool duration_parse(duration_t *duration, const char *text, struct problem *problem)
{
    double value;
    if (parse_bare_number(text, &value)) {
        if (value != 0)
            return fail(problem,
                        "%.20s has no unit: write %.20ss for seconds or %.20sms for milliseconds",
                        text, text, text);
    } else if (!sum_terms(text, time_units, &value)) {
        return fail(problem, "%s is not a duration such as 500ms, 30s, 1.5s, 5m or 1h30m",
                    quote(text).text);
    }
    if (value > (double)MAX_DURATION || (value > 0 && value < (double)MILLISECOND))
        return fail(problem, "%s is not between 1ms and 365d", quote(text).text);
    *duration = llround(value / (double)MILLISECOND) * MILLISECOND;
    return true;
}

static struct slice canonical_name(const struct unit *unit)
{
    return (struct slice){unit->names, strcspn(unit->names, " ")};
}

const char *duration_format(duration_t duration, char text[QUANTITY_TEXT_SIZE])
{
    (void)snprintf(text, QUANTITY_TEXT_SIZE, "%s", duration >= NEVER ? "off" : "0");
    int len = 0;
    for (const struct unit *unit = time_units; unit->scale && duration < NEVER; unit++) {
        if (unit->scale == SECOND && duration % SECOND >= MILLISECOND)
            continue; /* 1500ms, and not 1s500ms */
        if (duration >= unit->scale)
            len += snprintf(text + len, QUANTITY_TEXT_SIZE - (size_t)len, "%d%.*s",
                            (int)(duration / unit->scale), SLICE_ARGS(canonical_name(unit)));
        duration %= unit->scale;
    }
    return text;
}

bool size_parse(size_t *size, const char *text, struct problem *problem)
{
    double value;
    bool is_size =
        parse_bare_number(text, &value) ? !strchr(text, '.') : sum_terms(text, size_units, &value);
    if (!is_size)
        return fail(problem, "%s is not a size such as 8192, 64KiB or 1MiB", quote(text).text);
    if (value > (double)MAX_SIZE)
        return fail(problem, "%s is too large", quote(text).text);
    *size = (size_t)value;
    return true;
}

const char *size_format(size_t size, char text[QUANTITY_TEXT_SIZE])
{
    const struct unit *unit = size_units;
    while (size % (size_t)unit->scale != 0)
        unit++;
    (void)snprintf(text, QUANTITY_TEXT_SIZE, "%zu%.*s", size / (size_t)unit->scale,
                   SLICE_ARGS(canonical_name(unit)));
    return text;
}
