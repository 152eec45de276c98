#include "doctor/findings/advice.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/drop_ins.h"

#define SECTION "tls." /* the only one that a rule has */
#define SHORT_RESPONSE_TIMEOUT (30 * SECOND)

struct duration_text brief(duration_t duration)
{
    duration_t step = duration < SECOND ? MILLISECOND : SECOND;
    struct duration_text result;
    if (duration >= SECOND && duration < 10 * SECOND)
        snprintf(result.text, sizeof(result.text), "%.2gs", to_seconds(duration));
    else
        duration_format(duration < NEVER ? MAX((duration + step / 2) / step, 1) * step : NEVER,
                        result.text);
    return result;
}

static bool is_for_one_host(const struct rule *rule)
{
    return rule->match_count == 1 && endpoint_is_one_host(rule->matches);
}

static bool is_written_by_add(const struct rule *rule)
{
    const char *slash = rule->drop_in ? strrchr(rule->drop_in, '/') : NULL;
    return slash && strcmp(slash + 1, ADD_DROP_IN) == 0;
}

static void append_match(struct buf *out, const struct route *route)
{
    const struct rule *rule = route->rule;
    char match[ENDPOINT_TEXT_SIZE];
    struct endpoint asked = route_asked(route);
    endpoint_format(is_for_one_host(rule) ? rule->matches : &asked, "", match);
    buf_printf(out, "\n\nupstreams:\n  - match: \"%s\"", match);
    if (is_written_by_add(rule)) {
        /* Drop-ins are read in the order of their names. */
        buf_printf(out, "  # a new rule in conf.d/10-local.yaml, ahead of add's");
        return;
    }
    if (is_for_one_host(rule))
        buf_printf(out, "  # your existing rule");
    else if (rule->match_count > 0)
        buf_printf(out, "  # a new rule, above the one at line %u", rule->line);
    if (rule->drop_in)
        buf_printf(out, " in %s", rule->drop_in);
}

/* Rules don't inherit from each other. Without this copy, the host could lose `scheme: https`. */
static void copy_own_settings(json_t *settings, const struct route *route)
{
    json_t *rows = config_explain(route->config, route->rule);
    size_t index;
    const json_t *row;
    json_array_foreach (rows, index, row) {
        const char *source = json_string_value(json_object_get(row, "rule"));
        if (!source || strcmp(source, route->rule->name) != 0)
            continue;
        char *value = must_exist(json_dumps(json_object_get(row, "value"), JSON_ENCODE_ANY));
        json_object_set_new(settings, json_string_value(json_object_get(row, "key")),
                            json_string(value));
        free(value);
    }
    json_decref(rows);
}

static void add_lines(json_t *settings, struct slice lines)
{
    while (lines.len > 0) {
        struct slice value = slice_split(&lines, '\n');
        struct slice key = slice_split(&value, ':');
        char *name = xstrndup(key.ptr, key.len);
        json_object_set_new(settings, name, json_stringn(value.ptr + 1, value.len - 1));
        free(name);
    }
}

static void append_settings(struct buf *out, json_t *settings)
{
    struct buf section = {0};
    const char *key;
    const json_t *value;
    json_object_foreach (settings, key, value) {
        if (strncmp(key, SECTION, strlen(SECTION)) == 0)
            buf_printf(&section, "\n      %s: %s", key + strlen(SECTION), json_string_value(value));
        else
            buf_printf(out, "\n    %s: %s", key, json_string_value(value));
    }
    if (buf_len(&section) > 0)
        buf_printf(out, "\n    tls:%.*s", SLICE_ARGS(buf_slice(&section)));
    buf_clear(&section);
}

void advise_settings(struct buf *out, const struct route *route, const char *format, ...)
{
    char lines[256];
    va_list args;
    va_start(args, format);
    vsnprintf(lines, sizeof(lines), format, args);
    va_end(args);

    json_t *settings = must_exist(json_object());
    if (is_written_by_add(route->rule) ||
        (route->rule->match_count > 0 && !is_for_one_host(route->rule)))
        copy_own_settings(settings, route);
    add_lines(settings, slice_of(lines));
    append_match(out, route);
    append_settings(out, settings);
    json_decref(settings);
}

void advise_on_hang(struct buf *out, const struct symptoms *symptoms)
{
    const struct route *route = symptoms->route;
    const char *opening = symptoms->hanging
                              ? "The upstream hangs: it is overloaded or stuck, or packets to it "
                                "are dropped. More"
                              : "Calls to the upstream have gone unanswered. If it hangs, more";
    buf_printf(out, "%s connections would only hang too. Test it with `keepwarm probe %s`. ",
               opening, route->name);
    bool never_connected = symptoms->answering.count == 0 && symptoms->pool.failed_dials > 0;
    if (never_connected || route->counters.opened == 0) {
        buf_printf(out, "If it has moved, dial it where it is now:");
        advise_settings(out, route, "connect_to: HOST:PORT");
    } else if (route_settings(route)->response_timeout > SHORT_RESPONSE_TIMEOUT) {
        buf_printf(out, "If its calls are meant to be short, have them fail sooner:");
        advise_settings(out, route, "response_timeout: %s", brief(SHORT_RESPONSE_TIMEOUT).text);
    } else {
        buf_printf(out, "To see which calls get no answer, log the heads:");
        advise_settings(out, route, "wire_log: true");
    }
}
