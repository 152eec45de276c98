#include "admin/settings.h"

#include <jansson.h>
#include <stdlib.h>

#define PART_SIZE (32 * KIB)

struct listing {
    struct parts parts;
    struct config *config;
    bool has_begun;
    size_t next_rule;
};

/* Takes the object, and starts each of its lines with `indent`. */
static void append_indented(struct buf *out, json_t *object, struct slice indent)
{
    char *text = must_exist(json_dumps(object, JSON_INDENT(2)));
    for (struct slice lines = slice_of(text); lines.len > 0;) {
        buf_append(out, indent);
        buf_append(out, slice_split(&lines, '\n'));
        buf_append(out, lines.len > 0 ? SLICE("\n") : SLICE(""));
    }
    free(text);
    json_decref(object);
}

static bool next_part(struct parts *parts, struct buf *out)
{
    struct listing *listing = CONTAINER_OF(parts, struct listing, parts);
    const struct config *config = listing->config;
    if (!listing->has_begun) {
        append_indented(out, config_to_json_without_rules(config), SLICE(""));
        buf_truncate(out, buf_len(out) - strlen("\n}"));
        buf_append(out, SLICE(",\n  \"upstreams\": ["));
        listing->has_begun = true;
    }
    for (; listing->next_rule < config->rule_count; listing->next_rule++) {
        if (buf_len(out) >= PART_SIZE)
            return true;
        buf_append(out, listing->next_rule > 0 ? SLICE(",\n") : SLICE("\n"));
        append_indented(out, rule_to_json(&config->rules[listing->next_rule]), SLICE("    "));
    }
    buf_append(out, config->rule_count > 0 ? SLICE("\n  ]\n}\n") : SLICE("]\n}\n"));
    return false;
}

static void free_listing(struct parts *parts)
{
    struct listing *listing = CONTAINER_OF(parts, struct listing, parts);
    config_unref(listing->config);
    free(listing);
}

struct parts *settings_parts(struct config *config)
{
    struct listing *listing = xmalloc(sizeof(*listing));
    *listing = (struct listing){.parts = {next_part, free_listing}, .config = config_ref(config)};
    return &listing->parts;
}
