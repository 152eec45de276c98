#include "config/origin.h"

#include <uthash.h>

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

void origins_clear(struct config *config)
{
    HASH_CLEAR(hh, config->origins);
}
