/* keepwarm apps: who calls which upstream, what that has saved, and what is not pooled. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/options.h"
#include "cli/table.h"
#include "cli/terminal.h"

static bool has_text(const json_t *row, const char *key)
{
    return json_is_string(json_object_get(row, key));
}

static void write_text(struct buf *cell, const json_t *row, const char *key)
{
    if (has_text(row, key))
        append_printable(cell, row, key);
    else
        buf_printf(cell, "-");
}

static const struct column columns[] = {
    {"USER", "user", write_text, .is_text = true},
    {"UNIT", "unit", write_text, .is_text = true},
    {"UPSTREAM", "route", write_text, .is_text = true},
    {"POOLED", "requests", .write = write_number},
    {"TUNNELS", "tunnels", .write = write_number},
    {"SAVED", "saved_seconds", .write = write_duration},
    {"NOT POOLED", "not_pooled", write_text, .is_text = true},
};

/* One entry for each upstream and reason, with what all of its apps would save. */
static json_t *group_unpooled(const json_t *apps)
{
    json_t *groups = must_exist(json_object());
    size_t index;
    const json_t *app;
    json_array_foreach (apps, index, app) {
        if (!has_text(app, "not_pooled"))
            continue;
        struct buf key = {0};
        append_printable(&key, app, "route");
        append_printable(&key, app, "not_pooled");
        const json_t *earlier = json_object_getn(groups, buf_slice(&key).ptr, buf_len(&key));
        double seconds = json_number_value(json_object_get(app, "would_save_seconds")) +
                         json_number_value(json_object_get(earlier, "would_save_seconds"));
        json_t *group = json_deep_copy(app);
        json_object_set_new(group, "would_save_seconds", json_real(seconds));
        json_object_setn_new(groups, buf_slice(&key).ptr, buf_len(&key), group);
        buf_clear(&key);
    }
    return groups;
}

static void print_unpooled(const json_t *group)
{
    struct buf text = {0};
    append_printable(&text, group, "route");
    buf_printf(&text, " is not pooled. Pooling would have saved about ");
    write_duration(&text, group, "would_save_seconds");
    buf_printf(&text, ".\n  ");
    append_printable(&text, group, "explanation");
    if (has_text(group, "command")) {
        buf_printf(&text, " To pool it:\n    ");
        append_printable(&text, group, "command");
    }
    printf("\n%.*s\n", SLICE_ARGS(buf_slice(&text)));
    buf_clear(&text);
}

static void print_total(const json_t *apps)
{
    json_int_t requests = 0, calls = 0;
    double seconds = 0;
    bool any_unknown = false;
    size_t index;
    const json_t *app;
    json_array_foreach (apps, index, app) {
        requests += number_in(app, "requests");
        calls += number_in(app, "requests") + number_in(app, "tunnels");
        seconds += json_number_value(json_object_get(app, "saved_seconds"));
        any_unknown = any_unknown || !has_text(app, "user");
    }
    json_t *total = json_pack("{sf}", "seconds", seconds);
    struct buf saved = {0};
    if (seconds > 0)
        write_duration(&saved, total, "seconds");
    else
        buf_printf(&saved, "no time yet");
    printf("\n%lld of %lld calls were pooled, which saved %.*s.\n", (long long)requests,
           (long long)calls, SLICE_ARGS(buf_slice(&saved)));
    if (any_unknown)
        puts("A user is known only on this host, with interception, `users` or the access log.");
    buf_clear(&saved);
    json_decref(total);
}

static void print_apps(const json_t *apps)
{
    size_t count = json_array_size(apps);
    if (count == 0) {
        puts("No calls yet. Each app appears here with its first call.");
        return;
    }
    const json_t **rows = xcalloc(count + 1, sizeof(*rows));
    for (size_t i = 0; i < count; i++)
        rows[1 + i] = json_array_get(apps, i);
    print_table(&(struct table){columns, COUNT_OF(columns), rows, count + 1}, SIZE_MAX);
    free(rows);
    print_total(apps);

    json_t *groups = group_unpooled(apps);
    const char *key;
    const json_t *group;
    json_object_foreach (groups, key, group)
        print_unpooled(group);
    json_decref(groups);
}

int cli_apps(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    bool json = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "json", .help = "Print the table as JSON", .flag = &json},
        {0},
    };
    const struct usage usage = {
        .command = "apps",
        .synopsis = "[OPTION]...",
        .about = "Shows who calls which upstream, how much of that is pooled, the time saved,\n"
                 "and why the rest is not pooled.",
        .options = options,
    };
    options_parse(&usage, argc, argv);

    struct listen_address address;
    struct problem problem;
    json_t *reply;
    if (!admin_locate(&address, admin, config, &problem) ||
        !(reply = admin_get_listing(&address, "/apps", "apps", &problem)))
        return report_failure(&problem);
    if (json)
        print_json(reply, JSON_INDENT(2));
    else
        print_apps(json_object_get(reply, "apps"));
    json_decref(reply);
    return EXIT_FINE;
}
