/* keepwarm check: validates a file, and shows what it means for a URL. */
#include <jansson.h>
#include <stdio.h>

#include "cli/options.h"
#include "cli/terminal.h"
#include "config/key_readers.h"
#include "config/origin.h"
#include "daemon/access_file.h"

#define KEY_WIDTH 27
#define VALUE_WIDTH 24

static void append_scalar(struct buf *text, const json_t *value)
{
    if (json_is_string(value))
        buf_append(text, slice_of(json_string_value(value)));
    else if (json_is_integer(value))
        buf_append_number(text, (uint64_t)json_integer_value(value));
    else if (json_is_boolean(value))
        buf_append(text, json_is_true(value) ? SLICE("true") : SLICE("false"));
    else
        buf_append(text, SLICE("-"));
}

static void append_value(struct buf *text, const json_t *value)
{
    if (json_array_size(value) == 0)
        append_scalar(text, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        buf_append(text, i > 0 ? SLICE(", ") : SLICE(""));
        append_scalar(text, json_array_get(value, i));
    }
}

static void print_setting(const json_t *row, bool with_lines)
{
    struct buf value = {0};
    append_value(&value, json_object_get(row, "value"));
    const char *rule = json_string_value(json_object_get(row, "rule"));
    printf("%-*s%-*.*s  %s", KEY_WIDTH, json_string_value(json_object_get(row, "key")), VALUE_WIDTH,
           SLICE_ARGS(buf_slice(&value)), rule ? rule : "built-in");
    if (rule && with_lines)
        printf(", line %d", (int)json_integer_value(json_object_get(row, "line")));
    if (json_object_get(row, "file") && with_lines)
        printf(" of %s", json_string_value(json_object_get(row, "file")));
    putchar('\n');
    buf_clear(&value);
}

static const char *outcome(const struct rule *rule, const struct url *url)
{
    if (rule->settings.deny)
        return "refused with 403";
    if (url->https && rule->settings.intercept)
        return "intercepted and pooled";
    if (url->https)
        return "tunnelled and not pooled, if the client sends CONNECT as most do; see intercept";
    return rule->settings.scheme == SCHEME_HTTPS ? "upgraded to TLS and pooled" : "pooled";
}

static void print_rule(const struct config *config, const struct rule *rule, const struct url *url,
                       bool with_lines)
{
    struct destination to;
    rule_destination(rule, url->https, &url->endpoint, &to);
    /* Only the daemon's search list can say whether a trailing dot makes a route of its own. */
    to.endpoint.absolute = false;
    char route[ENDPOINT_TEXT_SIZE];
    printf("route:    %s\nrule:     %s\n",
           endpoint_format(&to.endpoint, scheme_prefix(to.https), route), rule->name);
    if (rule->drop_in)
        printf("file:     %s, line %u\n", rule->drop_in, rule->line);
    printf("requests: %s\n\n%-*s%-*s  FROM\n", outcome(rule, url), KEY_WIDTH, "SETTING",
           VALUE_WIDTH, "VALUE");
    json_t *rows = config_explain(config, rule);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_setting(json_array_get(rows, i), with_lines);
    json_decref(rows);
}

static void print_route(const struct config *config, const struct url *url, bool with_lines)
{
    print_rule(config, config_match(config, &url->endpoint), url, with_lines);
    for (const struct rule_match *each = config_first_match(config, &url->endpoint);
         each && each->next && rule_limits_users(each->rule); each = each->next) {
        puts("\nFor the users whom that leaves out:\n");
        print_rule(config, each->next->rule, url, with_lines);
    }
}

static void print_settings(const struct config *config)
{
    json_t *settings = config_to_json(config);
    print_json(settings, JSON_INDENT(2));
    json_decref(settings);
}

static void print_key_readers(const struct config *config, const struct rule *rule)
{
    if (!rule_defaults_to_key_readers(config, rule) || rule->settings.deny)
        return;
    const struct account_list *users = &rule->settings.users;
    printf("%s: users is not set, so the client certificate serves root, the daemon's user, and "
           "whoever can read %s:",
           rule->name, rule->settings.tls.key_file);
    for (size_t i = 0; i < users->count; i++)
        printf("%s %s", i > 0 ? "," : "", users->items[i].name);
    putchar('\n');
}

static void print_verdict(const struct config *config)
{
    if (config->path)
        printf("%s: ok, %zu rule%s\n", config->path, config->rule_count,
               config->rule_count == 1 ? "" : "s");
    else
        puts("ok: there is no " KEEPWARM_SYSTEM_CONFIG ", so the built-in defaults apply");
    print_key_readers(config, &config->defaults);
    for (size_t i = 0; i < config->rule_count; i++)
        print_key_readers(config, &config->rules[i]);
}

int cli_check(int argc, char **argv)
{
    const char *path = config_default_path();
    bool json = false;
    bool lines = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&path),
        {.name = "json", .help = "Print every setting, in canonical form", .flag = &json},
        {.name = "lines", .help = "With a URL: show the line of each setting", .flag = &lines},
        {0},
    };
    const struct usage usage = {
        .command = "check",
        .synopsis = "[OPTION]... [URL]",
        .about = "Validates the configuration file, and the files that it names.\n"
                 "With a URL, shows the route and settings that it would get, and the\n"
                 "rule that each comes from.",
        .options = options,
        .max_operands = 1,
    };
    const char *target = options_parse(&usage, argc, argv)[0];
    struct url url;
    const char *fault = target ? url_parse(&url, slice_of(target)) : NULL;
    if (fault)
        return usage_error(&usage, "%s%s", fault,
                           strstr(target, "://") ? "" : "; to check a file, write -c FILE");
    if (target && json)
        return usage_error(&usage, "--json prints the whole file, so it takes no URL");

    struct problem problem;
    struct config *config = config_load(&(struct config_source){.path = path}, &problem);
    if (!config) {
        /* With no prefix, so that an editor can jump to the place. */
        (void)fprintf(stderr, "%s\n", problem.text);
        return EXIT_FAILED;
    }
    /* Only a warning, since the daemon may run as another user or on another host. */
    if (!access_file_check(config->access_log, &problem))
        warn_at(config, &config->access_log, "%s; the daemon would not start", problem.text);
    for (const struct config_warning *warning = config->warnings; warning; warning = warning->next)
        (void)fprintf(stderr, "warning: %s\n", warning->text);
    if (config->ca && ca_expires_soon(config->ca, &problem))
        (void)fprintf(stderr, "warning: %s\n", problem.text);
    if (target)
        print_route(config, &url, lines);
    else if (json)
        print_settings(config);
    else
        print_verdict(config);
    config_unref(config);
    return EXIT_FINE;
}
