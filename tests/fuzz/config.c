/* The config loader. It parses from memory, and opens none of the files that an input names. */
#include "config/config.h"

#include <jansson.h>
#include <stdlib.h>

#include "fuzz.h"

#define FILE_PREFIX "keepwarm.yaml:"

static void check_problem(const struct problem *problem)
{
    REQUIRE(is_one_line(slice_of(problem->text)));
    struct slice rest = slice_of(problem->text);
    REQUIRE(slice_starts_nocase(rest, SLICE(FILE_PREFIX)));
    rest = slice_from(rest, strlen(FILE_PREFIX));
    uint64_t line;
    uint64_t column;
    REQUIRE(slice_to_number(slice_split(&rest, ':'), &line) && line > 0);
    REQUIRE(slice_to_number(slice_split(&rest, ':'), &column) && column > 0);
    REQUIRE(rest.len > 1);
}

static bool covers(const struct endpoint *match, const struct endpoint *asked)
{
    if (match->port && match->port != asked->port)
        return false;
    struct network network;
    union address address;
    if (endpoint_is_network(match))
        return network_parse(&network, match->host) && address_parse(&address, asked->host, 0) &&
               network_contains(&network, &address);
    if (match->host[0] != '*')
        return strcmp(match->host, asked->host) == 0;
    size_t suffix = strlen(match->host + 1);
    size_t len = strlen(asked->host);
    return len > suffix && strcmp(asked->host + len - suffix, match->host + 1) == 0;
}

static const struct rule *first_rule_by_scan(const struct config *config,
                                             const struct endpoint *asked)
{
    for (size_t i = 0; i < config->rule_count; i++) {
        for (size_t j = 0; j < config->rules[i].match_count; j++) {
            if (covers(&config->rules[i].matches[j], asked))
                return &config->rules[i];
        }
    }
    return &config->defaults;
}

/* The index finds what a scan would, for a host that each match covers. */
static void check_rule(const struct config *config, const struct rule *rule)
{
    REQUIRE(config_rule_named(config, rule->name) == rule);
    REQUIRE(rule->settings.pool.max_per_route > 0 && rule->settings.pool.max_connecting > 0);
    REQUIRE(rule->settings.pool.min_idle <= rule->settings.pool.max_per_route);
    for (size_t i = 0; i < rule->match_count; i++) {
        struct endpoint asked = rule->matches[i];
        asked.port = asked.port ? asked.port : 80;
        asked.host[strcspn(asked.host, "/")] = '\0';
        if (asked.host[0] == '*')
            asked.host[0] = 'a';
        REQUIRE(config_match(config, &asked) == first_rule_by_scan(config, &asked));
    }
}

/* The settings that the text loads as, or NULL if it is refused. */
static json_t *load(struct slice yaml)
{
    struct problem problem;
    struct config *config = config_parse(yaml, &problem);
    if (!config) {
        check_problem(&problem);
        return NULL;
    }
    check_rule(config, &config->defaults);
    for (size_t i = 0; i < config->rule_count; i++)
        check_rule(config, &config->rules[i]);
    json_t *settings = config_to_json(config);
    REQUIRE(settings);
    config_unref(config);
    return settings;
}

static bool is_plain_ascii(struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '\r' || text.ptr[i] == '\0' || (uint8_t)text.ptr[i] > 0x7f)
            return false;
    }
    return true;
}

static void check_saved_on_windows(struct slice yaml, const json_t *settings)
{
    struct buf saved = {0};
    buf_append(&saved, SLICE("\xef\xbb\xbf"));
    for (size_t i = 0; i < yaml.len; i++)
        buf_append(&saved, yaml.ptr[i] == '\n' ? SLICE("\r\n") : (struct slice){yaml.ptr + i, 1});
    json_t *again = load(buf_slice(&saved));
    REQUIRE(json_equal(settings, again));
    json_decref(again);
    buf_clear(&saved);
}

void check_input(struct slice input)
{
    REQUIRE(clearenv() == 0 && setenv("PORT", "8080", 1) == 0);
    json_t *settings = load(input);
    if (settings && is_plain_ascii(input))
        check_saved_on_windows(input, settings);
    json_decref(settings);
}
