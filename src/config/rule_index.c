#include "config/rule_index.h"

#include <uthash.h>

#include "config/key_readers.h"
#include "config/origin.h"

#define MOST_PREFIX_BITS 128

/* The rules that have one pattern. Zeroed is none. */
struct chain {
    struct rule_match *first, *last;
};

struct port_entry {
    uint16_t port;
    struct chain chain;
    UT_hash_handle hh;
};

/* The matches for a host or a suffix, on every port and on particular ones. */
struct host_entry {
    struct chain every_port;
    struct port_entry *ports;
    UT_hash_handle hh;
};

struct match_table {
    struct host_entry *hosts;
    struct host_entry *suffixes; /* ".example.com" for "*.example.com" */
    struct host_entry every_host;
    bool has_networks;
    bool has_prefix[2][MOST_PREFIX_BITS]; /* whether `hosts` has such networks; IPv6 is second */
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

static struct port_entry *find_port(const struct host_entry *host, uint16_t port)
{
    struct port_entry *entry;
    HASH_FIND(hh, host->ports, &port, sizeof(port), entry);
    return entry;
}

/* The rules are one array, in the order in which they apply. */
static const struct rule_match *earlier(const struct rule_match *a, const struct rule_match *b)
{
    return !a || (b && b->rule < a->rule) ? b : a;
}

static const struct rule_match *first_on_port(const struct host_entry *host, uint16_t port)
{
    const struct port_entry *entry = host ? find_port(host, port) : NULL;
    return host ? earlier(host->every_port.first, entry ? entry->chain.first : NULL) : NULL;
}

/* Looks up each network around an address, or around another network. */
static const struct rule_match *first_network(const struct match_table *table,
                                              const struct endpoint *asked)
{
    const struct rule_match *first = NULL;
    struct network network;
    if (!table->has_networks || !network_parse(&network, asked->host))
        return NULL;
    const bool *has_prefix = table->has_prefix[network.base.any.sa_family == AF_INET6];
    for (unsigned bits = network.prefix_bits; bits-- > 0;) {
        if (!has_prefix[bits])
            continue;
        network_shorten(&network, bits);
        const char *text = network_format(&network, (char[NETWORK_TEXT_SIZE]){0});
        first = earlier(first, first_on_port(find_host(table->hosts, text), asked->port));
    }
    return first;
}

/* `asked` may be a pattern, and the result then covers all of it. */
static const struct rule_match *first_match(const struct match_table *table,
                                            const struct endpoint *asked)
{
    const struct rule_match *first =
        first_on_port(find_host(table->hosts, asked->host), asked->port);
    for (const char *dot = asked->host; table->suffixes && (dot = strchr(dot, '.')); dot++)
        first = earlier(first, first_on_port(find_host(table->suffixes, dot), asked->port));
    first = earlier(first, first_network(table, asked));
    return earlier(first, first_on_port(&table->every_host, asked->port));
}

const struct rule_match *config_first_match(const struct config *config,
                                            const struct endpoint *asked)
{
    const struct rule_match *match = first_match(&config->index->included, asked);
    return match ? match : first_match(&config->index->main, asked);
}

const struct rule *config_match(const struct config *config, const struct endpoint *asked)
{
    const struct rule_match *match = config_first_match(config, asked);
    return match ? match->rule : &config->defaults;
}

bool config_leads_to(const struct config *config, const struct endpoint *asked,
                     const struct rule *rule)
{
    const struct rule_match *match = config_first_match(config, asked);
    while (match && match->next && match->rule != rule &&
           (rule_limits_users(match->rule) || rule_defaults_to_key_readers(config, match->rule)))
        match = match->next;
    return rule == (match ? match->rule : &config->defaults);
}

struct overlap_search {
    const struct rule_index *index;
    overlap_visitor *visit;
    const void *context;
};

static bool try_pattern(const struct overlap_search *search, const struct endpoint *pattern)
{
    const struct rule_match *included = first_match(&search->index->included, pattern);
    const struct rule_match *own = first_match(&search->index->main, pattern);
    return !included || !own ||
           search->visit(&(struct overlap){*pattern, included->pattern, own->rule},
                         search->context);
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

static struct chain *chain_for(struct config *config, struct match_table *table,
                               const struct endpoint *pattern)
{
    struct host_entry *host = entry_for(config, table, pattern->host);
    struct network network;
    if (endpoint_is_network(pattern) && network_parse(&network, pattern->host)) {
        table->has_networks = true;
        table->has_prefix[network.base.any.sa_family == AF_INET6][network.prefix_bits] = true;
    }
    if (pattern->port == 0)
        return &host->every_port;
    struct port_entry *entry = find_port(host, pattern->port);
    if (!entry) {
        entry = arena_alloc(&config->arena, sizeof(*entry));
        entry->port = pattern->port;
        HASH_ADD(hh, host->ports, port, sizeof(entry->port), entry);
    }
    return &entry->chain;
}

/* The last drop-in's match of the very same pattern, or NULL. */
static struct rule_match *last_included(const struct rule_index *index,
                                        const struct endpoint *pattern)
{
    const struct match_table *table = &index->included;
    bool is_suffix = pattern->host[0] == '*';
    const struct host_entry *host =
        strcmp(pattern->host, "*") == 0
            ? &table->every_host
            : find_host(is_suffix ? table->suffixes : table->hosts, pattern->host + is_suffix);
    if (!host || pattern->port == 0)
        return host ? host->every_port.last : NULL;
    const struct port_entry *entry = find_port(host, pattern->port);
    return entry ? entry->chain.last : NULL;
}

static void add_match(struct config *config, struct rule_match *match)
{
    struct rule_index *index = config->index;
    struct chain *chain =
        chain_for(config, match->rule->drop_in ? &index->included : &index->main, match->pattern);
    struct rule_match *previous = chain->last ? chain->last : last_included(index, match->pattern);
    if (previous)
        previous->next = match;
    if (!chain->first)
        chain->first = match;
    chain->last = match;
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
        rule->links = arena_alloc(&config->arena, rule->match_count * sizeof(*rule->links));
        for (size_t j = 0; j < rule->match_count; j++) {
            rule->links[j] = (struct rule_match){.rule = rule, .pattern = &rule->matches[j]};
            add_match(config, &rule->links[j]);
        }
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
