/*
 * A record names a route by its `rule` and by the `url` that the app asked for. `settings` is a
 * digest of the rule's, because a change to those forgets what was learned.
 */
#include "upstream/saved_routes.h"

#include <openssl/sha.h>

#include "http/url.h"

#define DIGEST_TEXT_SIZE 17
/* The digest costs far more than the bytes of a record show. */
#define ROUTES_PER_TURN 16

/* Only of what the file sets, so that a release with new keys or defaults gets the same result. */
static const char *digest_settings(const struct config *config, const struct rule *rule,
                                   char text[DIGEST_TEXT_SIZE])
{
    json_t *rows = config_explain(config, rule);
    json_t *written = json_object();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (json_object_get(row, "line"))
            json_object_set(written, json_string_value(json_object_get(row, "key")),
                            json_object_get(row, "value"));
    }
    char *dump = must_exist(json_dumps(written, JSON_COMPACT | JSON_SORT_KEYS));
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)dump, strlen(dump), digest);
    for (size_t i = 0; i < DIGEST_TEXT_SIZE / 2; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", digest[i]);
    free(dump);
    json_decref(written);
    json_decref(rows);
    return text;
}

static void save_route(const struct route *route, struct state_writer *writer)
{
    struct buf *out = state_record(writer);
    struct endpoint asked = route_asked(route);
    char text[ENDPOINT_TEXT_SIZE];
    put_string(out, "rule", route->rule->name);
    put_string(out, "settings", digest_settings(route->config, route->rule, text));
    put_string(out, "url", endpoint_format(&asked, scheme_prefix(route->asked_https), text));
    if (route->strays_since)
        state_put_moment(writer, "strays_since", route->strays_since);
    put_bool(out, "stray_bodies", route->sends_stray_bodies);
    put_bool(out, "loses_connections", route->pool.safe_age.needs_answers);
}

static bool is_worth_saving(const struct route *route)
{
    return !route->abandoned &&
           (route->strays_since || route->sends_stray_bodies || route->pool.safe_age.needs_answers);
}

static bool save(struct state_section *section, struct state_writer *writer)
{
    unsigned saved = 0;
    FOR_EACH_ROUTE (route, CONTAINER_OF(section, struct upstreams, saved)) {
        if (route->id <= writer->cursor || !is_worth_saving(route))
            continue;
        if (saved++ == ROUTES_PER_TURN)
            return false;
        save_route(route, writer);
        writer->cursor = route->id;
    }
    return true;
}

static bool load(struct state_section *section, const json_t *record)
{
    struct upstreams *upstreams = CONTAINER_OF(section, struct upstreams, saved);
    const char *name = json_string_value(json_object_get(record, "rule"));
    const char *settings = state_get_text(record, "settings", DIGEST_TEXT_SIZE);
    const char *url_text = state_get_text(record, "url", ENDPOINT_TEXT_SIZE);
    struct url url;
    if (!name || !settings || !url_text || url_parse(&url, slice_of(url_text)))
        return false;
    const struct rule *rule = config_rule_named(upstreams->config, name);
    if (!rule || upstreams->unused_count >= MAX_UNUSED_ROUTES ||
        strcmp(settings, digest_settings(upstreams->config, rule, (char[DIGEST_TEXT_SIZE]){0})) !=
            0)
        return true;
    struct route *route = route_acquire(upstreams, rule, url.https, &url.endpoint);
    state_get_moment(record, "strays_since", &route->strays_since);
    route->sends_stray_bodies = json_is_true(json_object_get(record, "stray_bodies"));
    route->pool.safe_age.needs_answers = json_is_true(json_object_get(record, "loses_connections"));
    route_release(route);
    return true;
}

void saved_routes_init(struct upstreams *upstreams)
{
    upstreams->saved = (struct state_section){"routes", save, .load = load};
    state_add_section(upstreams->io->state, &upstreams->saved);
}
