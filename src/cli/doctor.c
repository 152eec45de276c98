/* keepwarm doctor: prints the running daemon's findings, and its recent events. */
#include <stdio.h>

#include "cli/admin_client.h"
#include "cli/options.h"
#include "cli/terminal.h"

#define TEXT_WIDTH 76

static struct slice text_of(const json_t *finding, const char *key)
{
    const char *text = json_string_value(json_object_get(finding, key));
    return slice_of(text ? text : "");
}

static void print_paragraph(struct slice text)
{
    for (size_t column = 0; text.len > 0;) {
        struct slice word = slice_split(&text, ' ');
        if (column > 0 && column + word.len > TEXT_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += (size_t)printf("%s%.*s", column ? " " : "  ", SLICE_ARGS(word));
    }
    putchar('\n');
}

static bool is_active(const json_t *finding)
{
    return !slice_equal(text_of(finding, "state"), SLICE("unconfirmed"));
}

/* A time of the daemon's, such as 2026-01-31T09:30:00.000Z, as 2026-01-31 09:30:00. */
static void append_time(struct buf *out, const json_t *object, const char *key, bool with_date)
{
    struct slice time = text_of(object, key);
    struct slice date = slice_split(&time, 'T');
    if (with_date)
        buf_printf(out, "%.*s ", SLICE_ARGS(date));
    buf_append(out, slice_split(&time, '.'));
}

static void print_line(struct buf *line)
{
    printf("%.*s\n", SLICE_ARGS(buf_slice(line)));
    buf_clear(line);
}

static void print_title(const json_t *finding)
{
    struct buf title = {0};
    append_printable(&title, finding, "code");
    if (json_is_string(json_object_get(finding, "route"))) {
        buf_printf(&title, ": ");
        append_printable(&title, finding, "route");
        buf_printf(&title, " (rule ");
        append_printable(&title, finding, "rule");
        buf_printf(&title, ")");
    }
    print_line(&title);
}

static void print_age(const json_t *finding)
{
    if (text_of(finding, "last_seen").len == 0)
        return;
    struct buf line = {0};
    buf_printf(&line,
               is_active(finding) ? "  Since " : "  Now unconfirmed: no call has tested it since ");
    append_time(&line, finding, is_active(finding) ? "began" : "last_seen", true);
    buf_printf(&line, " UTC.");
    print_line(&line);
}

static void print_finding(const json_t *finding)
{
    print_title(finding);
    print_paragraph(text_of(finding, "evidence"));
    print_age(finding);
    struct slice advice = text_of(finding, "advice");
    print_paragraph(slice_split(&advice, '\n'));
    while (advice.len > 0) {
        struct slice yaml = slice_split(&advice, '\n');
        printf("%s%.*s\n", yaml.len ? "    " : "", SLICE_ARGS(yaml));
    }
    putchar('\n');
}

static size_t count_active(const json_t *report)
{
    size_t active = 0;
    size_t index;
    const json_t *finding;
    json_array_foreach (json_object_get(report, "findings"), index, finding)
        active += is_active(finding);
    return active;
}

static void print_summary(const json_t *report)
{
    size_t shown = count_active(report);
    size_t omitted = (size_t)number_in(report, "omitted");
    size_t unconfirmed = json_array_size(json_object_get(report, "findings")) - shown +
                         (size_t)number_in(report, "omitted_unconfirmed");
    if (shown == 0 && unconfirmed + json_array_size(json_object_get(report, "events")) == 0)
        puts("No findings in the last minute.");
    else if (shown == 0)
        puts("No findings now.");
    else if (omitted > 0)
        printf("%zu findings, of which %zu are not shown.\n", shown + omitted, omitted);
    else
        printf("%zu finding%s.\n", shown, shown == 1 ? "" : "s");
    if (unconfirmed > 0)
        printf("%zu unconfirmed, because there have been no calls.\n", unconfirmed);
}

static void print_event(const json_t *event)
{
    struct buf period = {0};
    struct slice ended = text_of(event, "ended");
    struct slice began = text_of(event, "began");
    bool same_day = slice_equal(slice_split(&began, 'T'), slice_split(&ended, 'T'));
    append_time(&period, event, "began", true);
    buf_printf(&period, " to ");
    append_time(&period, event, "ended", !same_day);
    printf("\n%.*s  ", SLICE_ARGS(buf_slice(&period)));
    buf_clear(&period);
    print_title(event);
    print_paragraph(text_of(event, "evidence"));
}

static void print_tunnelled(const json_t *host)
{
    struct buf line = {0};
    json_int_t tunnels = number_in(host, "tunnels");
    double seconds = json_number_value(json_object_get(host, "would_save_seconds"));
    buf_printf(&line, "  ");
    append_printable(&line, host, "route");
    buf_printf(&line, ": %lld handshake%s, about %.1f ms each and %.1f s in all",
               (long long)tunnels, tunnels == 1 ? "" : "s",
               1000 * seconds / (double)MAX(tunnels, 1), seconds);
    print_line(&line);
}

static void print_report(const json_t *report)
{
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(report, "findings"), index, item)
        print_finding(item);
    print_summary(report);
    json_array_foreach (json_object_get(report, "tunnelled"), index, item) {
        if (index == 0)
            puts("\nHosts that are only tunnelled, and what pooling each would save:");
        print_tunnelled(item);
    }
    json_array_foreach (json_object_get(report, "events"), index, item) {
        if (index == 0)
            puts("\nRecent events, in UTC:");
        print_event(item);
    }
}

int cli_doctor(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    bool json = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "json", .help = "Print the findings as JSON", .flag = &json},
        {0},
    };
    const struct usage usage = {
        .command = "doctor",
        .synopsis = "[OPTION]...",
        .about = "Says what is wrong in the running daemon, with the evidence and the settings\n"
                 "to change, and lists recent events. Exits 1 if anything is wrong now.",
        .options = options,
    };
    options_parse(&usage, argc, argv);

    struct listen_address address;
    struct problem problem;
    json_t *report;
    if (!admin_locate(&address, admin, config, &problem) ||
        !(report = admin_get_listing(&address, "/doctor", "findings", &problem)))
        return report_failure(&problem);
    if (json)
        print_json(report, JSON_INDENT(2));
    else
        print_report(report);
    bool healthy = count_active(report) == 0;
    json_decref(report);
    return healthy ? EXIT_FINE : EXIT_FAILED;
}
