#include "config/origin.h"

#include <stdarg.h>
#include <stdio.h>
#include <uthash.h>

#define MAX_WARNINGS 20

struct origin {
    const void *field;
    struct position at;
    UT_hash_handle hh;
};

static struct origin *find(const struct config *config, const void *field)
{
    struct origin *origin;
    HASH_FIND_PTR(config->origins, &field, origin);
    return origin;
}

void origin_record(struct config *config, const void *field, struct position at)
{
    struct origin *origin = find(config, field);
    if (!origin) {
        origin = arena_alloc(&config->arena, sizeof(*origin));
        origin->field = field;
        HASH_ADD_PTR(config->origins, field, origin);
    }
    origin->at = at;
}

struct position origin_of(const struct config *config, const void *field)
{
    const struct origin *origin = find(config, field);
    return origin ? origin->at : (struct position){0};
}

struct position origin_of_setting(const struct config *config, const struct rule *rule,
                                  const void *field)
{
    struct position own = origin_of(config, field);
    ptrdiff_t offset = (const char *)field - (const char *)rule;
    return own.line ? own : origin_of(config, (const char *)&config->defaults + offset);
}

void warn_at(struct config *config, const void *field, const char *format, ...)
{
    struct config_warning **end = &config->warnings;
    for (unsigned count = 1; *end; end = &(*end)->next) {
        if (count++ == MAX_WARNINGS)
            return;
    }
    struct problem line;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line.text, sizeof(line.text), format, args);
    va_end(args);
    const struct report report = {config->path ? config->path : "the command line", &line};
    fail_at(&report, origin_of(config, field), "%s", line.text);
    size_t size = strlen(line.text) + 1;
    *end = arena_alloc(&config->arena, sizeof(**end) + size);
    memcpy((*end)->text, line.text, size);
}

void origins_clear(struct config *config)
{
    HASH_CLEAR(hh, config->origins);
}
