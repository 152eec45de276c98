/* The settings in canonical form. */
#include "config/keys.h"
#include "config/origin.h"

static const void *field_at(const void *base, size_t offset)
{
    return (const char *)base + offset;
}

static const void *pointer_in(const void *field)
{
    const void *pointer;
    memcpy(&pointer, field, sizeof(pointer));
    return pointer;
}

static json_t *print_list(const struct key *key, const void *base)
{
    const void *values = pointer_in(field_at(base, key->offset));
    const size_t *count = field_at(base, key->count_offset);
    if (key->prints_one_alone && *count <= 1)
        return values ? key->type->print(key->type, values) : json_string("off");
    json_t *list = json_array();
    for (size_t i = 0; i < *count; i++)
        json_array_append_new(list,
                              key->type->print(key->type, field_at(values, i * key->type->size)));
    return list;
}

static json_t *print_hosts(const struct key *key, const struct dns_settings *dns)
{
    json_t *hosts = json_object();
    for (size_t i = 0; i < dns->host_count; i++)
        json_object_set_new(hosts, dns->hosts[i].name, print_list(key->keys, &dns->hosts[i]));
    return hosts;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the tables of keys. */
static json_t *print_key(const struct key *, const void *base);

static json_t *print_section(const struct key *keys, const void *base)
{
    json_t *section = json_object();
    for (const struct key *key = keys; key->name; key++) {
        if (key->shape != KEY_RULES)
            json_object_set_new_nocheck(section, key->name, print_key(key, base));
    }
    return section;
}

static json_t *print_key(const struct key *key, const void *base)
{
    const void *field = field_at(base, key->offset);
    switch (key->shape) {
    case KEY_VALUE:
        return key->type->print(key->type, field);
    case KEY_OPTIONAL:
        return pointer_in(field) ? key->type->print(key->type, pointer_in(field))
                                 : json_string("off");
    case KEY_LIST:
        return print_list(key, base);
    case KEY_SECTION:
        return print_section(key->keys, field);
    case KEY_HOSTS:
        return print_hosts(key, field);
    case KEY_RULES:
        break;
    }
    return NULL;
}
/* NOLINTEND(misc-no-recursion) */

json_t *config_to_json_without_rules(const struct config *config)
{
    return print_section(config_keys, config);
}

json_t *rule_to_json(const struct rule *rule)
{
    return print_section(key_find(config_keys, "upstreams")->keys, rule);
}

json_t *config_to_json(const struct config *config)
{
    json_t *rules = json_array();
    for (size_t i = 0; i < config->rule_count; i++)
        json_array_append_new(rules, rule_to_json(&config->rules[i]));
    json_t *settings = config_to_json_without_rules(config);
    json_object_set_new(settings, "upstreams", rules);
    return settings;
}

static json_t *explain_key(const struct config *config, const struct rule *rule,
                           const struct key *key, json_t *name)
{
    const void *field = field_at(rule, key->offset);
    json_t *row = json_pack("{s:o, s:o}", "key", name, "value", print_key(key, rule));
    unsigned line = origin_of_setting(config, rule, field).line;
    if (line) {
        const struct rule *source = origin_of(config, field).line ? rule : &config->defaults;
        json_object_set_new(row, "rule", json_string(source->name));
        json_object_set_new(row, "line", json_integer(line));
        if (source->drop_in)
            json_object_set_new(row, "file", json_string(source->drop_in));
    }
    return row;
}

json_t *config_explain(const struct config *config, const struct rule *rule)
{
    json_t *rows = json_array();
    const struct key *rule_keys = key_find(config_keys, "upstreams")->keys;
    for (const struct key *key = key_find(rule_keys, "listen"); key->name; key++) {
        if (key->shape != KEY_SECTION)
            json_array_append_new(rows, explain_key(config, rule, key, json_string(key->name)));
        for (const struct key *inner = key->keys; inner && inner->name; inner++) {
            json_t *name = json_sprintf("%s.%s", key->name, inner->name);
            json_array_append_new(rows, explain_key(config, rule, inner, name));
        }
    }
    return rows;
}
