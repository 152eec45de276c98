/* keepwarm apps: who calls which upstream, what that has saved, and what is not pooled. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/options.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "http/url.h"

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
        buf_append(&key, (struct slice){"", 1});
        const json_t *earlier = json_object_get(groups, buf_slice(&key).ptr);
        double seconds = json_number_value(json_object_get(app, "would_save_seconds")) +
                         json_number_value(json_object_get(earlier, "would_save_seconds"));
        json_t *group = json_deep_copy(app);
        json_object_set_new(group, "would_save_seconds", json_real(seconds));
        json_object_set_new(groups, buf_slice(&key).ptr, group);
        buf_clear(&key);
    }
    return groups;
}

static void print_unpooled(const json_t *group)
{
    struct buf text = {0};
    append_printable(&text, group, "route");
    buf_printf(&text, " has calls that are not pooled. Pooling would have saved about ");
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

/* HOST, HOST:PORT, or a URL such as the table shows. */
static const char *parse_host(struct endpoint *host, const char *text)
{
    struct url url = {.authority = slice_of(text)};
    const char *fault = strstr(text, "://") ? url_parse(&url, slice_of(text)) : NULL;
    return fault ? fault : endpoint_parse(host, url.authority);
}

static bool retry(const struct listen_address *address, const struct endpoint *host,
                  struct problem *problem)
{
    char name[ENDPOINT_TEXT_SIZE];
    char *target = xasprintf("/apps/retry?route=https://%s", endpoint_format(host, "", name));
    struct admin_reply reply;
    bool answered = admin_post(address, target, &reply, problem);
    free(target);
    if (!answered)
        return false;
    struct slice body = buf_slice(&reply.body);
    json_t *result = json_loadb(body.ptr, body.len, 0, NULL);
    bool done = reply.status == 200 && json_object_get(result, "forgotten");
    struct slice line = slice_split(&body, '\n');
    if (!done)
        fail(problem, "not retried (%d): %.*s", reply.status, SLICE_ARGS(line));
    else if (number_in(result, "forgotten") > 0)
        printf("Calls to %s will be intercepted again, if they can be.\n", name);
    else
        printf("No reason to tunnel calls to %s was remembered.\n", name);
    json_decref(result);
    buf_clear(&reply.body);
    return done;
}

int cli_apps(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL, *retried = NULL;
    bool json = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "json", .help = "Print the table as JSON", .flag = &json},
        {.name = "retry",
         .argument = "HOST",
         .value = &retried,
         .help = "Forget why calls to HOST are tunnelled"},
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

    struct endpoint host;
    const char *fault = retried ? parse_host(&host, retried) : NULL;
    if (fault)
        return usage_error(&usage, "--retry takes a host such as api.example.com: %s", fault);
    if (retried && json)
        return usage_error(&usage, "--retry prints no table, so it takes no --json");

    struct listen_address address;
    struct problem problem;
    if (!admin_locate(&address, admin, config, &problem))
        return report_failure(&problem);
    if (retried)
        return retry(&address, &host, &problem) ? EXIT_FINE : report_failure(&problem);
    json_t *reply = admin_get_listing(&address, "/apps", "apps", &problem);
    if (!reply)
        return report_failure(&problem);
    if (json)
        print_json(reply, JSON_INDENT(2));
    else
        print_apps(json_object_get(reply, "apps"));
    json_decref(reply);
    return EXIT_FINE;
}
