/* A packed step is its length in one byte, then its number and its values, each as LEB128. */
#include "doctor/series.h"

#include <stdlib.h>

#define MAX_PACKED_STEP (1 + 10 * (1 + SERIES_COUNT))
_Static_assert(MAX_PACKED_STEP <= UINT8_MAX, "the length must fit in a byte");

const char *const series_names[SERIES_COUNT] = {
    [SERIES_REQUESTS] = "requests", [SERIES_TUNNELS] = "tunnels",
    [SERIES_REUSED] = "reused",     [SERIES_OPENED] = "opened",
    [SERIES_ERRORS] = "errors",     [SERIES_2XX] = "2xx",
    [SERIES_3XX] = "3xx",           [SERIES_4XX] = "4xx",
    [SERIES_5XX] = "5xx",           [SERIES_429] = "429",
    [SERIES_WAIT] = "wait_seconds", [SERIES_RESPONSE] = "response_seconds",
    [SERIES_LEASED] = "leased",     [SERIES_AVAILABLE] = "available",
    [SERIES_PENDING] = "pending",
};

static uint8_t *pack_number(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    return at;
}

static uint64_t unpack_number(const uint8_t **at)
{
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        uint8_t byte = *(*at)++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
}

static uint64_t number_at(const struct series *series, size_t offset)
{
    const uint8_t *at = series->packed + offset + 1;
    return offset < series->size ? unpack_number(&at) : UINT64_MAX;
}

static struct step step_at(const struct series *series, size_t offset)
{
    struct step step;
    const uint8_t *at = series->packed + offset + 1;
    unpack_number(&at);
    for (size_t i = 0; i < SERIES_COUNT; i++)
        step.values[i] = unpack_number(&at);
    return step;
}

static size_t after(const struct series *series, size_t offset)
{
    return offset + series->packed[offset];
}

static struct step quiet_after(struct step step)
{
    memset(step.values, 0, SERIES_LEASED * sizeof(step.values[0]));
    return step;
}

/* The last step numbered `number` or less, which still gives its gauges; or else the first. */
static size_t seek(const struct series *series, uint64_t number)
{
    size_t offset = 0;
    while (number_at(series, after(series, offset)) <= number)
        offset = after(series, offset);
    return offset;
}

static bool are_equal(struct step a, struct step b)
{
    return memcmp(&a, &b, sizeof(a)) == 0;
}

static void append(struct series *series, uint64_t number, const struct step *step)
{
    uint8_t packed[MAX_PACKED_STEP];
    uint8_t *end = pack_number(packed + 1, number);
    for (size_t i = 0; i < SERIES_COUNT; i++)
        end = pack_number(end, step->values[i]);
    packed[0] = (uint8_t)(end - packed);
    series->packed = xrealloc(series->packed, series->size + packed[0]);
    memcpy(series->packed + series->size, packed, packed[0]);
    series->last = series->size;
    series->size += packed[0];
}

static void drop_before(struct series *series, uint64_t oldest)
{
    size_t first = seek(series, oldest);
    if (number_at(series, series->last) < oldest &&
        are_equal(quiet_after(step_at(series, series->last)), (struct step){0})) {
        series_clear(series);
    } else if (first > 0) {
        series->size -= first;
        series->last -= first;
        memmove(series->packed, series->packed + first, series->size);
    }
}

bool step_is_quiet_after(const struct step *step, const struct step *before)
{
    return are_equal(*step, quiet_after(*before));
}

struct step series_join(const struct series *series, uint64_t number, struct step step)
{
    if (series->size == 0 || number_at(series, series->last) != number)
        return step;
    struct step earlier = step_at(series, series->last);
    for (size_t i = 0; i < SERIES_COUNT; i++)
        step.values[i] = i < SERIES_WAIT ? step.values[i] + earlier.values[i]
                                         : MAX(step.values[i], earlier.values[i]);
    return step;
}

void series_add(struct series *series, uint64_t number, const struct step *step)
{
    struct step last = series->size ? step_at(series, series->last) : (struct step){0};
    struct step whole = series_join(series, number, *step);
    if (!step_is_quiet_after(&whole, &last))
        append(series, number, &whole);
    if (series->size && number > STEPS_KEPT)
        drop_before(series, number - STEPS_KEPT);
}

void series_read(const struct series *series, uint64_t first, size_t count, struct step *steps)
{
    size_t offset = series->size ? seek(series, first) : 0;
    struct step last = {0};
    for (size_t i = 0; i < count; i++) {
        steps[i] = quiet_after(last);
        for (; offset < series->size && number_at(series, offset) <= first + i;
             offset = after(series, offset)) {
            last = step_at(series, offset);
            steps[i] = number_at(series, offset) == first + i ? last : quiet_after(last);
        }
    }
}

void series_clear(struct series *series)
{
    free(series->packed);
    *series = (struct series){0};
}
