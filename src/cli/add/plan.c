#include "cli/add/plan.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/ca_init.h"
#include "config/document.h"

struct endpoint plan_host(const char *pattern)
{
    struct endpoint host = {0};
    ca_parse_host(&host, pattern, &(struct problem){""});
    return host;
}

static bool patterns_overlap(const struct endpoint *a, const struct endpoint *b)
{
    return (!a->port || !b->port || a->port == b->port) &&
           (fnmatch(a->host, b->host, 0) == 0 || fnmatch(b->host, a->host, 0) == 0);
}

const struct rule *overlapping_rule(const struct site *site, const struct endpoint *host)
{
    const struct config *config = site->others;
    for (const struct rule *rule = config->rules; rule < config->rules + config->rule_count;
         rule++) {
        for (size_t i = 0; i < rule->match_count; i++) {
            if (patterns_overlap(&rule->matches[i], host))
                return rule;
        }
    }
    const struct rule *rule = config_match(config, host);
    return rule == &config->defaults ? NULL : rule;
}

bool is_intercepted_by_others(const struct site *site, const struct endpoint *host)
{
    struct endpoint asked = *host;
    asked.port = host->port ? host->port : default_port(true);
    const struct rule *rule = config_match(site->others, &asked);
    return rule->settings.intercept && !rule->settings.deny;
}

json_t *plan_users(const struct plan *plan)
{
    json_t *all = must_exist(json_object());
    const char *host;
    json_t *users;
    json_object_foreach (plan->hosts, host, users) {
        for (size_t i = 0; i < json_array_size(users); i++)
            json_object_set_new(all, json_string_value(json_array_get(users, i)), json_true());
    }
    return all;
}

bool plan_has_users(const struct plan *plan)
{
    json_t *users = plan_users(plan);
    bool has_users = json_object_size(users) > 0;
    json_decref(users);
    return has_users;
}

const char *plan_ca_path(const struct plan *plan, struct site *site, const char *name)
{
    return arena_printf(&site->arena, "%s/ca-%u%s%s", site->folder, plan->ca, *name ? "/" : "",
                        name);
}

/* Writing. Hosts and users hold no character that YAML's quotes would have to escape. */

static void render_record(struct buf *out, const struct plan *plan)
{
    buf_printf(out, "x-added:\n  ca: %u\n  hosts:\n", plan->ca);
    const char *host;
    json_t *users;
    json_object_foreach (plan->hosts, host, users) {
        char *list = must_exist(json_dumps(users, 0));
        buf_printf(out, "    \"%s\": %s\n", host, list);
        free(list);
    }
}

static void render_settings(struct buf *out, const struct plan *plan)
{
    if (plan->ca)
        buf_printf(out,
                   "ca:\n  cert_file: ../added/ca-%u/ca.pem\n  key_file: ../added/ca-%u/ca.key\n",
                   plan->ca, plan->ca);
    json_t *users = plan_users(plan);
    const char *key;
    json_t *value;
    if (json_object_size(users) > 0)
        buf_printf(out, "capture:\n  users:\n");
    json_object_foreach (users, key, value)
        buf_printf(out, "    - \"%s\"\n", key);
    json_decref(users);
}

static void render_rules(struct buf *out, const struct plan *plan, const struct plan *before,
                         struct site *site)
{
    buf_printf(out, "upstreams:\n");
    const char *pattern;
    json_t *users;
    json_object_foreach (plan->hosts, pattern, users) {
        struct endpoint host = plan_host(pattern);
        const char *rule = arena_printf(&site->arena, "  - match: \"%s\"\n", pattern);
        /* A host that relied on the operator's rule must not get one that overrides it. */
        bool is_free = !overlapping_rule(site, &host) && !site->others->defaults.settings.deny;
        bool had_rule = before->text && strstr(before->text, rule);
        if (!is_intercepted_by_others(site, &host) && (is_free || had_rule))
            buf_printf(out, "%s    intercept: true\n", rule);
    }
}

void plan_render(struct plan *plan, const struct plan *before, struct site *site)
{
    plan->text = NULL;
    if (json_object_size(plan->hosts) == 0)
        return;
    struct buf out = {0};
    buf_printf(&out, "# `keepwarm add` and `keepwarm remove` write this file. Do not edit it.\n"
                     "# To give a host more settings, write a rule with `intercept: true` in "
                     "another file,\n# and add the host again.\n");
    render_record(&out, plan);
    render_settings(&out, plan);
    render_rules(&out, plan, before, site);
    plan->text = arena_printf(&site->arena, "%.*s", SLICE_ARGS(buf_slice(&out)));
    buf_clear(&out);
}

/* Reading */

static const struct node *member(const struct node *map, const char *key)
{
    for (const struct entry *entry = map ? map->entries : NULL; entry; entry = entry->next) {
        if (entry->key && strcmp(entry->key->text, key) == 0)
            return entry->value;
    }
    return NULL;
}

static bool read_host(struct plan *plan, const struct entry *entry)
{
    if (!ca_parse_host(&(struct endpoint){0}, entry->key->text, &(struct problem){""}))
        return false;
    json_t *users = must_exist(json_array());
    json_object_set_new(plan->hosts, entry->key->text, users);
    for (const struct entry *user = entry->value->entries; user; user = user->next) {
        if (user->value->kind != NODE_SCALAR ||
            json_array_append_new(users, json_string(user->value->text)) != 0)
            return false;
    }
    return true;
}

/* Writing the file again would drop a setting that somebody has put there. */
static bool has_edits(const struct plan *plan, const struct node *root)
{
    const struct node *rules = member(root, "upstreams");
    for (const struct entry *rule = rules ? rules->entries : NULL; rule; rule = rule->next) {
        const struct node *match = member(rule->value, "match");
        if (rule->value->count != 2 || !member(rule->value, "intercept") || !match ||
            match->kind != NODE_SCALAR || !json_object_get(plan->hosts, match->text))
            return true;
    }
    return false;
}

static bool read_record(struct plan *plan, const struct node *root)
{
    const struct node *ca = member(member(root, "x-added"), "ca");
    const struct node *hosts = member(member(root, "x-added"), "hosts");
    uint64_t number;
    if (!ca || ca->kind != NODE_SCALAR || !slice_to_number(slice_of(ca->text), &number) ||
        number > INT_MAX || !hosts || hosts->kind != NODE_MAP || hosts->count > CA_MAX_HOSTS)
        return false;
    plan->ca = (unsigned)number;
    plan->has_root |= plan->ca > 0;
    for (const struct entry *entry = hosts->entries; entry; entry = entry->next) {
        if (!read_host(plan, entry))
            return false;
    }
    return !has_edits(plan, root);
}

bool plan_read(struct plan *plan, struct site *site, struct problem *problem)
{
    *plan = (struct plan){
        .hosts = must_exist(json_object()),
        .has_root = is_present(site->trusted_mark) && !is_present(site->unfinished_mark),
    };
    struct buf yaml = {0};
    bool found = file_read(site->drop_in, MAX_FILE_SIZE, &yaml);
    int error = errno;
    if (found)
        plan->text = arena_printf(&site->arena, "%.*s", SLICE_ARGS(buf_slice(&yaml)));
    buf_clear(&yaml);
    if (!found)
        return error == ENOENT ||
               fail(problem, "cannot read %s: %s", site->drop_in, strerror(error));
    const struct node *root =
        document_parse(slice_of(plan->text), &(struct document_sizes){0}, &site->arena,
                       &(struct report){site->drop_in, problem});
    return root && (read_record(plan, root) ||
                    fail(problem,
                         "%s was edited, and writing it again would lose that; move your settings "
                         "to a rule in another file, and undo the edit",
                         site->drop_in));
}
