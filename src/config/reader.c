#include "config/reader.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#include "config/checks.h"
#include "config/origin.h"
#include "config/variables.h"

#define MAX_RULES 50000

static void *field_at(void *base, size_t offset)
{
    return (char *)base + offset;
}

static void set_pointer(void *field, void *pointer)
{
    memcpy(field, &pointer, sizeof(pointer));
}

static void record(const struct reader *reader, const void *field, const struct node *node)
{
    if (reader->is_file)
        origin_record(reader->config, field,
                      (struct position){node->at.line, node->at.column, reader->report.file});
}

static bool refuse_kind(const struct reader *reader, const char *name, const char *wanted,
                        const struct node *node)
{
    static const char *const kinds[] = {
        [NODE_NULL] = "nothing", [NODE_LIST] = "a list", [NODE_MAP] = "keys and values"};
    if (node->kind != NODE_SCALAR)
        return fail_at(&reader->report, node->at, "%s takes %s, not %s", name, wanted,
                       kinds[node->kind]);
    const char *hint = strpbrk(node->text, ":=") ? "; a key needs a colon and a space" : "";
    /* Not quoted: a file named by mistake may hold a key or a password. */
    return fail_at(&reader->report, node->at, "%s takes %s, not a single value%s", name, wanted,
                   hint);
}

/* The scalar as its type will see it, for the caller to free; or NULL. */
static char *prepare_text(const char *written, struct problem *problem)
{
    struct buf expanded = {0};
    bool usable = variables_expand(&expanded, written, problem);
    struct slice text = buf_slice(&expanded);
    while (text.len > 0 && isspace((unsigned char)text.ptr[text.len - 1]))
        text.len--;
    text = slice_trim(text);
    if (usable && text.len == 0)
        usable = fail(problem, "the value is empty");
    if (usable && text.len > MAX_VALUE_LEN)
        usable = fail(problem, "the value is longer than %d bytes", MAX_VALUE_LEN);
    for (size_t i = 0; usable && i < text.len; i++) {
        if (iscntrl((unsigned char)text.ptr[i]))
            usable = fail(problem, "the value holds a line break or another control character");
    }
    char *prepared = usable ? xstrndup(text.ptr, text.len) : NULL;
    buf_clear(&expanded);
    return prepared;
}

/* Reads one scalar. If `is_off` is given, `off` sets it and leaves the value alone. */
static bool read_scalar(const struct reader *reader, const struct key *key, const struct node *node,
                        void *value, bool *is_off)
{
    if (node->kind != NODE_SCALAR)
        return refuse_kind(reader, key->name, key->shape == KEY_LIST ? "values" : "one value",
                           node);
    struct problem *problem = reader->report.problem;
    char *text = prepare_text(node->text, problem);
    struct input input = {text, key->type, reader->folder, &reader->config->arena, problem};
    if (text && is_off)
        *is_off = means_off(text);
    bool parsed = text && ((is_off && *is_off) || key->type->parse(&input, value));
    free(text);
    record(reader, value, node);
    return parsed || fail_at(&reader->report, node->at, "%s: %s", key->name, problem->text);
}

/* One value where a list or a pointer is kept. The count is 0 for `off`. */
static bool read_single(const struct reader *reader, const struct key *key, const struct node *node,
                        void *field, size_t *count)
{
    void *value = arena_alloc(&reader->config->arena, key->type->size);
    bool is_off = false;
    bool parsed = read_scalar(reader, key, node, value, &is_off);
    set_pointer(field, is_off ? NULL : value);
    *count = is_off ? 0 : 1;
    return parsed;
}

static bool read_list(const struct reader *reader, const struct key *key, const struct node *node,
                      void *field, size_t *count)
{
    if (node->kind != NODE_LIST)
        return read_single(reader, key, node, field, count);
    char *values = arena_alloc(&reader->config->arena, node->count * key->type->size);
    set_pointer(field, values);
    *count = 0;
    for (const struct entry *item = node->entries; item; item = item->next) {
        if (item->value->kind != NODE_NULL &&
            !read_scalar(reader, key, item->value, values + (*count)++ * key->type->size, NULL))
            return false;
    }
    if (*count == 0)
        set_pointer(field, NULL);
    return true;
}

/* True if `later` is only an entry that `first` overrides, through a merge. */
static bool may_repeat(const struct reader *reader, const struct entry *first,
                       const struct entry *later)
{
    return first->home != later->home || first->key == later->key ||
           fail_at(&reader->report, later->key->at, "duplicate key %s; the first is on line %u",
                   quote(later->key->text).text, first->key->at.line);
}

struct host_entry {
    struct endpoint name;
    const struct entry *entry;
    size_t order;
};

static int compare_hosts(const void *a, const void *b)
{
    const struct host_entry *left = a;
    const struct host_entry *right = b;
    int by_name = strcmp(left->name.host, right->name.host);
    return by_name ? by_name : (left->order > right->order) - (left->order < right->order);
}

static bool sort_hosts(const struct reader *reader, const struct node *map,
                       struct host_entry *sorted)
{
    size_t count = 0;
    for (const struct entry *entry = map->entries; entry; entry = entry->next, count++) {
        sorted[count] = (struct host_entry){.entry = entry, .order = count};
        const char *fault = endpoint_parse_setting(&sorted[count].name, slice_of(entry->key->text));
        if (fault || sorted[count].name.port)
            return fail_at(&reader->report, entry->key->at, "hosts: %s is not a host name: %s",
                           quote(entry->key->text).text, fault ? fault : "it takes no port");
    }
    qsort(sorted, count, sizeof(*sorted), compare_hosts);
    return true;
}

static bool read_host(const struct reader *reader, const struct key *key,
                      const struct host_entry *from, struct static_host *host)
{
    const struct node *value = from->entry->value;
    host->name = arena_printf(&reader->config->arena, "%s", from->name.host);
    return read_list(reader, key, value, &host->addresses, &host->address_count) &&
           (host->address_count > 0 ||
            fail_at(&reader->report, value->at, "hosts: %s has no address", host->name));
}

static bool read_hosts(const struct reader *reader, const struct key *key, const struct node *map,
                       struct dns_settings *dns)
{
    if (map->kind != NODE_MAP)
        return refuse_kind(reader, key->name, "lines of NAME: ADDRESS", map);
    dns->hosts = arena_alloc(&reader->config->arena, map->count * sizeof(*dns->hosts));
    struct host_entry *sorted = xcalloc(map->count, sizeof(*sorted));
    bool fine = sort_hosts(reader, map, sorted);
    for (size_t i = 0; fine && i < map->count; i++) {
        if (i > 0 && endpoint_equal(&sorted[i - 1].name, &sorted[i].name))
            /* Of two spellings of one address, the first counts. */
            fine = address_parse(&(union address){0}, sorted[i].name.host, 0) ||
                   may_repeat(reader, sorted[i - 1].entry, sorted[i].entry);
        else
            fine = read_host(reader, key->keys, &sorted[i], &dns->hosts[dns->host_count++]);
    }
    free(sorted);
    return fine;
}

/* A top-level key that starts with "x-" is a place to keep anchors. */
static bool is_extension(const struct key *keys, const char *written)
{
    return keys == config_keys && slice_starts_nocase(slice_of(written), SLICE("x-"));
}

/* Finds the entry in force for each of `keys`, or for `only`. */
static bool choose_entries(const struct reader *reader, const struct key *keys,
                           const struct key *only, const struct node *map,
                           const struct entry **chosen)
{
    const struct entry *latest[MAX_KEYS_IN_SECTION] = {0};
    for (const struct entry *entry = map->entries; entry; entry = entry->next) {
        const struct key *key = key_find(keys, entry->key->text);
        if ((only && key != only) || is_extension(keys, entry->key->text))
            continue;
        if (!key) {
            key_explain_unknown(keys, entry->key->text, reader->report.problem);
            return fail_at(&reader->report, entry->key->at, "%s", reader->report.problem->text);
        }
        ptrdiff_t i = key - keys;
        if (!latest[i])
            chosen[i] = entry;
        else if (!may_repeat(reader, latest[i], entry))
            return false;
        latest[i] = entry;
    }
    return true;
}

static bool is_skipped(const struct reader *reader, const struct key *key)
{
    const struct key *const *wanted = reader->wanted;
    while (wanted && *wanted && *wanted != key)
        wanted++;
    return wanted && !*wanted && key->shape != KEY_SECTION;
}

/* As when its value or its items are commented out. `[]` and `{}` are values. */
static bool has_no_value(const struct node *node)
{
    bool only_dashes = node->kind == NODE_LIST && node->count > 0;
    for (const struct entry *item = node->entries; item; item = item->next)
        only_dashes = only_dashes && item->value->kind == NODE_NULL;
    return node->kind == NODE_NULL || only_dashes;
}

static bool check_has_value(const struct reader *reader, const struct key *key,
                            const struct entry *entry, const void *base)
{
    /* The sample file has always had a bare `tls:` under `defaults`. */
    bool is_heading = key->shape == KEY_SECTION && base == &reader->config->defaults;
    /* `check --json` prints null for a file or name that is not set, and that must read back. */
    bool is_printed_form = key->shape == KEY_VALUE && !key->initial &&
                           entry->value->kind == NODE_NULL &&
                           strcmp(entry->value->text, "null") == 0;
    if (!key->protects || is_heading || is_printed_form || is_skipped(reader, key) ||
        !has_no_value(entry->value))
        return true;
    return fail_at(&reader->report, entry->key->at,
                   "%s has no value; give it one, or remove the key to use the default", key->name);
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the tables of keys. */
static bool read_section(const struct reader *reader, const struct key *section,
                         const struct key *only, const struct node *map, void *base)
{
    if (map->kind != NODE_MAP)
        return refuse_kind(reader, section->name, "keys and values", map);
    const struct entry *chosen[MAX_KEYS_IN_SECTION] = {0};
    if (!choose_entries(reader, section->keys, only, map, chosen))
        return false;
    for (size_t i = 0; section->keys[i].name; i++) {
        const struct key *key = &section->keys[i];
        if (chosen[i] && !(check_has_value(reader, key, chosen[i], base) &&
                           read_key(reader, key, chosen[i]->value, base)))
            return false;
    }
    return true;
}

bool read_key(const struct reader *reader, const struct key *key, const struct node *node,
              void *base)
{
    /* Tools that write YAML don't all tell an empty map from an empty list. */
    bool is_empty_section = key->keys && node->kind != NODE_SCALAR && node->count == 0;
    if (node->kind == NODE_NULL || is_empty_section || is_skipped(reader, key))
        return true;
    void *field = field_at(base, key->offset);
    size_t count;
    switch (key->shape) {
    case KEY_VALUE:
        return read_scalar(reader, key, node, field, NULL);
    case KEY_OPTIONAL:
        record(reader, field, node);
        return read_single(reader, key, node, field, &count);
    case KEY_LIST:
        record(reader, field, node);
        return read_list(reader, key, node, field, field_at(base, key->count_offset));
    case KEY_SECTION:
        return read_section(reader, key, NULL, node, field);
    case KEY_HOSTS:
        return read_hosts(reader, key, node, field);
    case KEY_RULES:
        return true; /* they wait for the drop-ins, whose rules come first */
    }
    return false;
}

static void read_initials(const struct reader *reader, const struct key *keys, void *base)
{
    for (const struct key *key = keys; key->name; key++) {
        if (key->shape == KEY_SECTION)
            read_initials(reader, key->keys, field_at(base, key->offset));
        if (!key->initial)
            continue;
        struct arena tree = {0};
        const struct node *node = document_parse(
            slice_of(key->initial), &(struct document_sizes){0}, &tree, &reader->report);
        if (!node || !read_key(reader, key, node, base))
            assert(!"every default is valid");
        arena_clear(&tree);
    }
}
/* NOLINTEND(misc-no-recursion) */

void read_initial_values(struct config *config)
{
    struct problem unused;
    struct reader reader = {.config = config, .report = {"", &unused}, .folder = "/"};
    read_initials(&reader, config_keys, config);
    config->defaults.name = arena_printf(&config->arena, "defaults");
    /* systemd joins several folders with colons. */
    const char *folders = getenv("STATE_DIRECTORY");
    if (folders && folders[0] == '/')
        config->state_dir =
            arena_printf(&config->arena, "%.*s", (int)strcspn(folders, ":"), folders);
}

static bool check_drop_in(const struct reader *reader, const struct node *root)
{
    if (root->kind != NODE_MAP)
        return fail_at(
            &reader->report, root->at,
            "an included file starts with the line upstreams: and lists its rules below");
    for (const struct entry *entry = root->entries; entry; entry = entry->next) {
        const char *written = entry->key->text;
        const struct key *key = key_find(config_keys, written);
        bool is_allowed = key && (key->shape == KEY_RULES || key == key_find(config_keys, "ca") ||
                                  key == key_find(config_keys, "capture"));
        if (!is_allowed && !is_extension(config_keys, written))
            return fail_at(&reader->report, entry->key->at,
                           "an included file holds only upstreams, ca and capture.users, so %s "
                           "can't be at its top level",
                           quote(written).text);
    }
    return true;
}

static bool read_drop_in_ca(const struct reader *reader, const struct key *key,
                            const struct entry *entry)
{
    struct config *config = reader->config;
    char *const *set = config->ca_cert_file ? &config->ca_cert_file : &config->ca_key_file;
    struct position here = {.file = reader->report.file};
    if (*set && entry->value->count > 0)
        return fail_at(&reader->report, entry->key->at,
                       "ca is already set on %s; only one file may set it",
                       line_seen_from(origin_of(config, set), here).text);
    return read_key(reader, key, entry->value, config);
}

static void append_captured_users(struct config *config, const struct account_list *more)
{
    struct account_list *users = &config->capture.users;
    struct account *all = arena_alloc(&config->arena, (users->count + more->count) * sizeof(*all));
    size_t count = 0;
    for (size_t i = 0; i < users->count + more->count; i++) {
        const struct account *each =
            i < users->count ? &users->items[i] : &more->items[i - users->count];
        size_t same = 0;
        while (same < count && strcmp(all[same].name, each->name) != 0)
            same++;
        if (same < count)
            continue;
        all[count] = *each;
        origin_record(config, &all[count++], origin_of(config, each));
    }
    *users = (struct account_list){all, count};
}

static bool read_drop_in_capture(const struct reader *reader, const struct key *key,
                                 const struct node *map)
{
    for (const struct entry *entry = map->entries; entry && entry->key; entry = entry->next) {
        if (key_find(key->keys, entry->key->text) != key_find(key->keys, "users"))
            return fail_at(&reader->report, entry->key->at,
                           "an included file may only add to capture.users, so %s belongs in the "
                           "main file",
                           quote(entry->key->text).text);
    }
    struct account_list *users = &reader->config->capture.users;
    struct account_list earlier = *users;
    *users = (struct account_list){0};
    bool fine = read_key(reader, key, map, reader->config);
    struct account_list more = *users;
    *users = earlier;
    if (fine && earlier.count + more.count > MAX_CAPTURE_ITEMS)
        return fail_at(&reader->report, map->at, "a list in capture has more than %d items",
                       MAX_CAPTURE_ITEMS);
    if (fine && more.count > 0)
        append_captured_users(reader->config, &more);
    return fine;
}

static bool read_drop_in(const struct reader *reader, const struct node *root,
                         const struct key *only)
{
    const struct key *ca = key_find(config_keys, "ca");
    const struct key *capture = key_find(config_keys, "capture");
    const struct entry *chosen[MAX_KEYS_IN_SECTION] = {0};
    if (!check_drop_in(reader, root) || !choose_entries(reader, config_keys, only, root, chosen))
        return false;
    const struct entry *ca_entry = chosen[ca - config_keys];
    const struct entry *capture_entry = chosen[capture - config_keys];
    return (!ca_entry || read_drop_in_ca(reader, ca, ca_entry)) &&
           (!capture_entry || read_drop_in_capture(reader, capture, capture_entry->value));
}

static bool find_rules(struct reader *reader, const struct key *key, const struct node *root)
{
    const struct entry *chosen[MAX_KEYS_IN_SECTION] = {0};
    if (!choose_entries(reader, config_keys, key, root, chosen))
        return false;
    const struct entry *entry = chosen[key - config_keys];
    if (!entry || (entry->value->kind != NODE_SCALAR && entry->value->count == 0))
        return true;
    reader->rules = entry->value;
    return reader->rules->kind == NODE_LIST ||
           refuse_kind(reader, key->name, "a list of rules, each starting - match: HOST",
                       reader->rules);
}

bool read_root(struct reader *reader, const struct node *root, const struct key *only)
{
    const struct key section = {.name = "the file", .keys = config_keys};
    const struct key *rules = key_find(config_keys, "upstreams");
    if (root->kind == NODE_NULL)
        return true;
    bool fine = reader->is_drop_in ? read_drop_in(reader, root, only)
                                   : read_section(reader, &section, only, root, reader->config);
    return fine && (only || find_rules(reader, rules, root));
}

static bool read_rule(const struct reader *reader, const struct node *node)
{
    struct config *config = reader->config;
    if (node->kind != NODE_MAP)
        return fail_at(&reader->report, node->at, "a rule is written - match: HOST");
    struct rule *rule = &config->rules[config->rule_count++];
    rule->drop_in = reader->is_drop_in ? reader->report.file : NULL;
    rule->line = node->at.line;
    rule->settings = config->defaults.settings;
    const struct key section = {.name = "a rule", .keys = key_find(config_keys, "upstreams")->keys};
    return read_section(reader, &section, NULL, node, rule) &&
           (rule->match_count > 0 || reader->wanted ||
            fail_at(&reader->report, node->at, "the rule has no match, which names its hosts"));
}

bool read_rules(const struct reader *files, size_t count)
{
    size_t total = 0;
    for (const struct reader *file = files; file < files + count; file++) {
        if (file->rules && (total += file->rules->count) > MAX_RULES)
            return fail_at(&file->report, file->rules->at, "there are more than %d rules",
                           MAX_RULES);
    }
    struct config *config = files->config;
    config->rules = arena_alloc(&config->arena, total * sizeof(*config->rules));
    for (const struct reader *file = files; file < files + count; file++) {
        for (const struct entry *item = file->rules ? file->rules->entries : NULL; item;
             item = item->next) {
            if (item->value->kind != NODE_NULL && !read_rule(file, item->value))
                return false;
        }
    }
    return true;
}
