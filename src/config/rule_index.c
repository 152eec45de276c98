#include "config/rule_index.h"

#include <uthash.h>

#include "config/origin.h"

/* One pattern of a rule. Zeroed is none. */
struct match {
    const struct rule *rule;
    const struct endpoint *pattern;
};

struct port_entry {
    uint16_t port;
    struct match match;
    UT_hash_handle hh;
};

/* The first match for a host or a suffix, on every port and on particular ones. */
struct host_entry {
    struct match every_port;
    struct port_entry *ports;
    UT_hash_handle hh;
};

struct match_table {
    struct host_entry *hosts;
    struct host_entry *suffixes; /* ".example.com" for "*.example.com" */
    struct host_entry every_host;
};

struct name_entry {
    const struct rule *rule;
    UT_hash_handle hh;
};

struct rule_index {
    struct match_table included, main;
    struct name_entry *names;
};

static struct host_entry *find_host(struct host_entry *table, const char *host)
{
    struct host_entry *entry = NULL;
    if (table)
        HASH_FIND_STR(table, host, entry);
    return entry;
}

static struct match find_port(const struct host_entry *host, uint16_t port)
{
    struct port_entry *entry;
    HASH_FIND(hh, host->ports, &port, sizeof(port), entry);
    return entry ? entry->match : (struct match){0};
}

/* The rules are one array, in the order in which they apply. */
static struct match earlier(struct match a, struct match b)
{
    return !a.rule || (b.rule && b.rule < a.rule) ? b : a;
}

static struct match first_on_port(const struct host_entry *host, uint16_t port)
{
    return host ? earlier(host->every_port, find_port(host, port)) : (struct match){0};
}

/* `asked` may be a pattern, and the result then covers all of it. */
static struct match first_match(const struct match_table *table, const struct endpoint *asked)
{
    struct match first = first_on_port(find_host(table->hosts, asked->host), asked->port);
    for (const char *dot = asked->host; table->suffixes && (dot = strchr(dot, '.')); dot++)
        first = earlier(first, first_on_port(find_host(table->suffixes, dot), asked->port));
    return earlier(first, first_on_port(&table->every_host, asked->port));
}

const struct rule *config_match(const struct config *config, const struct endpoint *asked)
{
    const struct rule *rule = first_match(&config->index->included, asked).rule;
    if (!rule)
        rule = first_match(&config->index->main, asked).rule;
    return rule ? rule : &config->defaults;
}

struct overlap_search {
    const struct rule_index *index;
    overlap_visitor *visit;
    const void *context;
};

static bool try_pattern(const struct overlap_search *search, const struct endpoint *pattern)
{
    struct overlap overlap = {*pattern, first_match(&search->index->included, pattern).pattern,
                              first_match(&search->index->main, pattern).rule};
    return !overlap.included || !overlap.main || search->visit(&overlap, search->context);
}

static bool try_ports_of(const struct overlap_search *search, struct endpoint pattern,
                         const struct host_entry *host)
{
    for (const struct port_entry *each = host ? host->ports : NULL; each; each = each->hh.next) {
        pattern.port = each->port;
        if (!try_pattern(search, &pattern))
            return false;
    }
    return true;
}

/* Two patterns share the narrower host and the narrower port. This supplies the host. */
static bool try_against(const struct overlap_search *search, const struct endpoint *pattern,
                        const struct match_table *other)
{
    if (!try_pattern(search, pattern))
        return false;
    if (pattern->port != 0)
        return true;
    for (const char *dot = pattern->host; (dot = strchr(dot, '.')); dot++) {
        if (!try_ports_of(search, *pattern, find_host(other->suffixes, dot)))
            return false;
    }
    return try_ports_of(search, *pattern, &other->every_host);
}

bool rule_index_each_overlap(const struct config *config, overlap_visitor *visit,
                             const void *context)
{
    const struct rule_index *index = config->index;
    const struct overlap_search search = {index, visit, context};
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct rule *rule = &config->rules[i];
        for (size_t j = 0; j < rule->match_count; j++) {
            if (!try_against(&search, &rule->matches[j],
                             rule->drop_in ? &index->main : &index->included))
                return false;
        }
    }
    return true;
}

const struct rule *config_rule_named(const struct config *config, const char *name)
{
    struct name_entry *entry;
    HASH_FIND_STR(config->index->names, name, entry);
    return entry ? entry->rule : NULL;
}

static struct host_entry *entry_for(struct config *config, struct match_table *matches,
                                    const char *pattern)
{
    if (strcmp(pattern, "*") == 0)
        return &matches->every_host;
    bool is_suffix = pattern[0] == '*';
    struct host_entry **table = is_suffix ? &matches->suffixes : &matches->hosts;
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
    struct match_table *table = rule->drop_in ? &config->index->included : &config->index->main;
    struct host_entry *host = entry_for(config, table, match->host);
    if (match->port == 0) {
        host->every_port = earlier(host->every_port, (struct match){rule, match});
    } else if (!find_port(host, match->port).rule) {
        struct port_entry *entry = arena_alloc(&config->arena, sizeof(*entry));
        *entry = (struct port_entry){.port = match->port, .match = {rule, match}};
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
        return fail_at(report, at, "name: %s is also the name of the rule on %s",
                       quote(rule->name).text,
                       line_seen_from(origin_of(config, &other->name), at).text);
    add_name(config, rule);
    return true;
}

/* The first match; and if that is taken, the rule's place in its file after it. */
static void add_derived_name(struct config *config, struct rule *rule, size_t place)
{
    char match[ENDPOINT_TEXT_SIZE];
    rule->name = arena_printf(&config->arena, "%s", endpoint_format(rule->matches, "", match));
    while (config_rule_named(config, rule->name))
        rule->name = arena_printf(&config->arena, "%s#%zu", rule->name, place);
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
    for (size_t i = 0, place = 0; i < config->rule_count; i++) {
        struct rule *rule = &config->rules[i];
        place = i > 0 && rule[-1].drop_in == rule->drop_in ? place + 1 : 1;
        if (!rule->name)
            add_derived_name(config, rule, place);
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

static void clear_table(struct match_table *table)
{
    clear_hosts(table->hosts);
    clear_hosts(table->suffixes);
    HASH_CLEAR(hh, table->every_host.ports);
}

void rule_index_clear(struct config *config)
{
    struct rule_index *index = config->index;
    if (!index)
        return;
    clear_table(&index->included);
    clear_table(&index->main);
    HASH_CLEAR(hh, index->names);
}
