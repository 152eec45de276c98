/* keepwarm doctor: prints the running daemon's findings. */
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
    printf("%.*s\n", SLICE_ARGS(buf_slice(&title)));
    buf_clear(&title);
}

static void print_finding(const json_t *finding)
{
    print_title(finding);
    print_paragraph(text_of(finding, "evidence"));
    struct slice advice = text_of(finding, "advice");
    print_paragraph(slice_split(&advice, '\n'));
    while (advice.len > 0) {
        struct slice yaml = slice_split(&advice, '\n');
        printf("%s%.*s\n", yaml.len ? "    " : "", SLICE_ARGS(yaml));
    }
    putchar('\n');
}

static void print_report(const json_t *report)
{
    size_t shown;
    const json_t *finding;
    json_array_foreach (json_object_get(report, "findings"), shown, finding)
        print_finding(finding);
    size_t omitted = (size_t)number_in(report, "omitted");
    if (shown == 0)
        puts("No findings in the last minute.");
    else if (omitted > 0)
        printf("%zu findings, of which %zu are not shown.\n", shown + omitted, omitted);
    else
        printf("%zu finding%s.\n", shown, shown == 1 ? "" : "s");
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
        .about = "Says what has gone wrong in the running daemon in the last minute, with the\n"
                 "evidence and the settings to change. Exits 1 if there are any findings.",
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
    bool healthy = json_array_size(json_object_get(report, "findings")) == 0;
    json_decref(report);
    return healthy ? EXIT_FINE : EXIT_FAILED;
}
