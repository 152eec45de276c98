#include "config/rule_index.h"

#include <uthash.h>

#include "config/origin.h"

struct port_entry {
    uint16_t port;
    const struct rule *rule;
    UT_hash_handle hh;
};

/* The first rule for a host or a suffix, on every port and on particular ones. */
struct host_entry {
    const struct rule *every_port;
    struct port_entry *ports;
    UT_hash_handle hh;
};

struct name_entry {
    const struct rule *rule;
    UT_hash_handle hh;
};

struct rule_index {
    struct host_entry *hosts;
    struct host_entry *suffixes; /* ".example.com" for "*.example.com" */
    struct host_entry every_host;
    struct name_entry *names;
};

static struct host_entry *find_host(struct host_entry *table, const char *host)
{
    struct host_entry *entry = NULL;
    if (table)
        HASH_FIND_STR(table, host, entry);
    return entry;
}

static const struct rule *find_port(const struct host_entry *host, uint16_t port)
{
    struct port_entry *entry;
    HASH_FIND(hh, host->ports, &port, sizeof(port), entry);
    return entry ? entry->rule : NULL;
}

/* The rules are one array, in the order of the file. */
static const struct rule *earlier(const struct rule *a, const struct rule *b)
{
    return !a || (b && b < a) ? b : a;
}

static const struct rule *first_rule(const struct host_entry *host, uint16_t port)
{
    return host ? earlier(host->every_port, find_port(host, port)) : NULL;
}

const struct rule *config_match(const struct config *config, const struct endpoint *asked)
{
    const struct rule_index *index = config->index;
    const struct rule *first = first_rule(find_host(index->hosts, asked->host), asked->port);
    for (const char *dot = asked->host; index->suffixes && (dot = strchr(dot, '.')); dot++)
        first = earlier(first, first_rule(find_host(index->suffixes, dot), asked->port));
    first = earlier(first, first_rule(&index->every_host, asked->port));
    return first ? first : &config->defaults;
}

const struct rule *config_rule_named(const struct config *config, const char *name)
{
    struct name_entry *entry;
    HASH_FIND_STR(config->index->names, name, entry);
    return entry ? entry->rule : NULL;
}

static struct host_entry *entry_for(struct config *config, const char *pattern)
{
    if (strcmp(pattern, "*") == 0)
        return &config->index->every_host;
    bool is_suffix = pattern[0] == '*';
    struct host_entry **table = is_suffix ? &config->index->suffixes : &config->index->hosts;
    const char *key = pattern + is_suffix;
    struct host_entry *entry = find_host(*table, key);
    if (!entry) {
        entry = arena_alloc(&config->arena, sizeof(*entry));
        HASH_ADD_KEYPTR(hh, *table, key, strlen(key), entry);
    }
    return entry;
}

static void add_match(struct config *config, const struct rule *rule, const struct endpoint *match)
{
    struct host_entry *host = entry_for(config, match->host);
    if (match->port == 0) {
        host->every_port = earlier(host->every_port, rule);
    } else if (!find_port(host, match->port)) {
        struct port_entry *entry = arena_alloc(&config->arena, sizeof(*entry));
        *entry = (struct port_entry){.port = match->port, .rule = rule};
        HASH_ADD(hh, host->ports, port, sizeof(entry->port), entry);
    }
}

static void add_name(struct config *config, const struct rule *rule)
{
    struct name_entry *entry = arena_alloc(&config->arena, sizeof(*entry));
    entry->rule = rule;
    HASH_ADD_KEYPTR(hh, config->index->names, rule->name, strlen(rule->name), entry);
}

static bool add_given_name(struct config *config, const struct rule *rule,
                           const struct report *report)
{
    const struct rule *other = config_rule_named(config, rule->name);
    struct position at = origin_of(config, &rule->name);
    if (other == &config->defaults)
        return fail_at(report, at, "name: \"defaults\" is kept for requests that match no rule");
    if (other)
        return fail_at(report, at, "name: %s is also the name of the rule on line %u",
                       quote(rule->name).text, origin_of(config, &other->name).line);
    add_name(config, rule);
    return true;
}

/* The first match; and if that is taken, the rule's place in the list after it. */
static void add_derived_name(struct config *config, struct rule *rule)
{
    char match[ENDPOINT_TEXT_SIZE];
    rule->name = arena_printf(&config->arena, "%s", endpoint_format(rule->matches, "", match));
    while (config_rule_named(config, rule->name))
        rule->name = arena_printf(&config->arena, "%s#%td", rule->name, rule - config->rules + 1);
    add_name(config, rule);
}

bool rule_index_build(struct config *config, const struct report *report)
{
    config->index = arena_alloc(&config->arena, sizeof(*config->index));
    add_name(config, &config->defaults);
    for (size_t i = 0; i < config->rule_count; i++) {
        if (config->rules[i].name && !add_given_name(config, &config->rules[i], report))
            return false;
    }
    for (size_t i = 0; i < config->rule_count; i++) {
        struct rule *rule = &config->rules[i];
        if (!rule->name)
            add_derived_name(config, rule);
        for (size_t j = 0; j < rule->match_count; j++)
            add_match(config, rule, &rule->matches[j]);
    }
    return true;
}

static void clear_hosts(struct host_entry *table)
{
    for (struct host_entry *entry = table; entry; entry = entry->hh.next)
        HASH_CLEAR(hh, entry->ports);
    HASH_CLEAR(hh, table);
}

void rule_index_clear(struct config *config)
{
    struct rule_index *index = config->index;
    if (!index)
        return;
    clear_hosts(index->hosts);
    clear_hosts(index->suffixes);
    HASH_CLEAR(hh, index->every_host.ports);
    HASH_CLEAR(hh, index->names);
}
