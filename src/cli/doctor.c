/* keepwarm doctor: prints the running daemon's findings, and its recent events. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/options.h"
#include "cli/terminal.h"

#define TEXT_WIDTH 76
/* Without --all, parts are cut to one line, from the last, until the report fits in this. */
#define SCREEN_LINES 36
/* Of the other routes with a finding, of the tunnelled hosts, and of the events. */
#define MOST_NAMED 3

/* A finding or an event, with both of its forms, or a text that has only the short one. */
struct part {
    struct buf brief, full;
};

struct report {
    const json_t *json;
    bool all;
    struct part *parts;
    size_t count;
};

static struct part *add_part(struct report *report)
{
    report->parts = xrealloc(report->parts, ++report->count * sizeof(*report->parts));
    return memset(&report->parts[report->count - 1], 0, sizeof(*report->parts));
}

static struct slice text_of(const json_t *finding, const char *key)
{
    const char *text = json_string_value(json_object_get(finding, key));
    return slice_of(text ? text : "");
}

static void append_paragraph(struct buf *out, struct slice text)
{
    for (size_t column = 0; text.len > 0;) {
        struct slice word = slice_split(&text, ' ');
        if (column > 0 && column + word.len > TEXT_WIDTH) {
            buf_printf(out, "\n");
            column = 0;
        }
        buf_printf(out, "%s%.*s", column ? " " : "  ", SLICE_ARGS(word));
        column += (column ? 1 : 2) + word.len;
    }
    buf_printf(out, "\n");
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

static void append_title(struct buf *out, const json_t *finding)
{
    append_printable(out, finding, "code");
    if (text_of(finding, "route").len > 0) {
        buf_printf(out, ": ");
        append_printable(out, finding, "route");
    }
    if (text_of(finding, "rule").len > 0) {
        buf_printf(out, " (rule ");
        append_printable(out, finding, "rule");
        buf_printf(out, ")");
    }
}

static void append_evidence(struct buf *out, const json_t *finding)
{
    struct buf evidence = {0};
    append_printable(&evidence, finding, "evidence");
    append_paragraph(out, buf_slice(&evidence));
    buf_clear(&evidence);
}

/* Findings */

static void append_age(struct buf *out, const json_t *finding)
{
    if (text_of(finding, "last_seen").len == 0)
        return;
    buf_printf(out,
               is_active(finding) ? "  Since " : "  Now unconfirmed: no call has tested it since ");
    append_time(out, finding, is_active(finding) ? "began" : "last_seen", true);
    buf_printf(out, " UTC.\n");
}

static void append_advice(struct buf *out, const json_t *finding)
{
    struct slice advice = text_of(finding, "advice");
    append_paragraph(out, slice_split(&advice, '\n'));
    while (advice.len > 0) {
        struct slice yaml = slice_split(&advice, '\n');
        buf_printf(out, "%s%.*s\n", yaml.len ? "    " : "", SLICE_ARGS(yaml));
    }
}

static void append_others(struct buf *out, const json_t *findings, size_t first, size_t count)
{
    struct buf words = {0};
    buf_printf(&words, "This also shows, perhaps with another cause and cure, on");
    for (size_t i = 0; i < MIN(count, MOST_NAMED); i++) {
        const json_t *other = json_array_get(findings, first + i);
        bool of_route = text_of(other, "route").len > 0;
        buf_printf(&words, "%s %s", i ? "," : "", of_route ? "" : "rule ");
        append_printable(&words, other, of_route ? "route" : "rule");
    }
    buf_printf(&words, count > MOST_NAMED ? " and others." : ".");
    append_paragraph(out, buf_slice(&words));
    buf_clear(&words);
}

/* The `others` that follow it in the list are only named. */
static void add_finding(struct report *report, const json_t *findings, size_t index, size_t others)
{
    const json_t *finding = json_array_get(findings, index);
    struct part *part = add_part(report);
    append_title(&part->brief, finding);
    buf_printf(&part->brief, others > 0 ? ", and others\n" : "\n");

    append_title(&part->full, finding);
    buf_printf(&part->full, "\n");
    append_evidence(&part->full, finding);
    append_age(&part->full, finding);
    if (others > 0)
        append_others(&part->full, findings, index + 1, others);
    append_advice(&part->full, finding);
    buf_printf(&part->full, "\n");
}

static bool are_alike(const json_t *a, const json_t *b)
{
    return is_active(a) == is_active(b) && slice_equal(text_of(a, "code"), text_of(b, "code"));
}

static void add_findings(struct report *report)
{
    const json_t *findings = json_object_get(report->json, "findings");
    for (size_t index = 0, others; index < json_array_size(findings); index += 1 + others) {
        const json_t *finding = json_array_get(findings, index);
        others = 0;
        while (!report->all && index + others + 1 < json_array_size(findings) &&
               are_alike(finding, json_array_get(findings, index + others + 1)))
            others++;
        if (report->all || is_active(finding))
            add_finding(report, findings, index, others);
    }
}

static size_t count_active(const json_t *json)
{
    size_t active = 0;
    size_t index;
    const json_t *finding;
    json_array_foreach (json_object_get(json, "findings"), index, finding)
        active += is_active(finding);
    return active;
}

static void add_summary(struct report *report)
{
    const json_t *json = report->json;
    struct buf *out = &add_part(report)->brief;
    size_t listed = count_active(json);
    size_t active = listed + (size_t)number_in(json, "omitted");
    size_t unconfirmed = json_array_size(json_object_get(json, "findings")) - listed +
                         (size_t)number_in(json, "omitted_unconfirmed");
    if (active == 0 && unconfirmed + json_array_size(json_object_get(json, "events")) == 0)
        buf_printf(out, "No findings in the last minute.\n");
    else if (active == 0)
        buf_printf(out, "No findings now.\n");
    else if (report->all && active > listed)
        buf_printf(out, "%zu findings, of which %zu are not shown.\n", active, active - listed);
    else
        buf_printf(out, "%zu finding%s.\n", active, active == 1 ? "" : "s");
    if (unconfirmed > 0)
        buf_printf(out, "%zu unconfirmed, because there have been no calls.\n", unconfirmed);
}

/* The rest */

static size_t most_shown(const struct report *report, const json_t *list)
{
    return MIN(json_array_size(list), report->all ? SIZE_MAX : MOST_NAMED);
}

static void add_tunnelled(struct report *report)
{
    const json_t *hosts = json_object_get(report->json, "tunnelled");
    struct buf *out = &add_part(report)->brief;
    for (size_t i = 0; i < most_shown(report, hosts); i++) {
        const json_t *host = json_array_get(hosts, i);
        json_int_t tunnels = number_in(host, "tunnels");
        double seconds = json_number_value(json_object_get(host, "would_save_seconds"));
        if (i == 0)
            buf_printf(out, "\nHosts that are only tunnelled, and what pooling each would save:\n");
        buf_printf(out, "  ");
        append_printable(out, host, "route");
        buf_printf(out, ": %lld handshake%s, about %.1f ms each and %.1f s in all\n",
                   (long long)tunnels, tunnels == 1 ? "" : "s",
                   1000 * seconds / (double)MAX(tunnels, 1), seconds);
    }
}

static void add_event(struct report *report, const json_t *event)
{
    struct part *part = add_part(report);
    struct slice ended = text_of(event, "ended");
    struct slice began = text_of(event, "began");
    bool same_day = slice_equal(slice_split(&began, 'T'), slice_split(&ended, 'T'));
    append_time(&part->brief, event, "began", true);
    buf_printf(&part->brief, " to ");
    append_time(&part->brief, event, "ended", !same_day);
    buf_printf(&part->brief, "  ");
    append_title(&part->brief, event);
    buf_printf(&part->brief, "\n");
    buf_append(&part->full, buf_slice(&part->brief));
    append_evidence(&part->full, event);
}

static bool is_critical(const json_t *event)
{
    return slice_equal(text_of(event, "severity"), SLICE("critical"));
}

/* The latest, in their order. A warning gets a place only if no critical event wants it. */
static void add_events(struct report *report)
{
    const json_t *events = json_object_get(report->json, "events");
    size_t index, left[2] = {0};
    const json_t *event;
    json_array_foreach (events, index, event)
        left[is_critical(event)]++;
    size_t places[2] = {[true] = MIN(left[true], most_shown(report, events))};
    places[false] = most_shown(report, events) - places[true];
    if (json_array_size(events) > 0)
        buf_printf(&add_part(report)->brief, "\nRecent events, in UTC:\n");
    json_array_foreach (events, index, event) {
        if (left[is_critical(event)]-- <= places[is_critical(event)])
            add_event(report, event);
    }
}

/* Fitting the screen */

static size_t count_lines(const struct buf *text)
{
    size_t lines = 0;
    for (struct slice rest = buf_slice(text); rest.len > 0; lines++)
        slice_split(&rest, '\n');
    return lines;
}

/* The first part is whole however long it is. Returns whether any was cut. */
static bool print_parts(struct report *report)
{
    size_t lines = 2; /* for the note of what is left out */
    for (size_t i = 0; i < report->count; i++)
        lines += count_lines(&report->parts[i].brief);
    bool cut = false;
    for (struct part *part = report->parts; part < report->parts + report->count; part++) {
        bool has_more = buf_len(&part->full) > 0;
        size_t with_full = lines + count_lines(&part->full) - 1;
        bool whole =
            has_more && (report->all || part == report->parts || with_full <= SCREEN_LINES);
        lines = whole ? with_full : lines;
        cut = cut || whole != has_more;
        printf("%.*s", SLICE_ARGS(buf_slice(whole ? &part->full : &part->brief)));
        buf_clear(&part->brief);
        buf_clear(&part->full);
    }
    return cut;
}

static void print_report(const json_t *json, bool all)
{
    struct report report = {json, .all = all};
    add_findings(&report);
    bool cut = report.count < json_array_size(json_object_get(json, "findings")) ||
               json_array_size(json_object_get(json, "tunnelled")) > MOST_NAMED ||
               json_array_size(json_object_get(json, "events")) > MOST_NAMED;
    add_summary(&report);
    add_tunnelled(&report);
    add_events(&report);
    if ((print_parts(&report) || cut) && !all)
        puts("\nTo see everything in full, add --all.");
    free(report.parts);
}

int cli_doctor(int argc, char **argv)
{
    const char *config = NULL, *admin = NULL;
    bool json = false, all = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&config),
        OPTION_ADMIN(&admin),
        {.name = "all", .help = "Print every finding and event in full", .flag = &all},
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
        print_report(report, all);
    bool healthy = count_active(report) == 0;
    json_decref(report);
    return healthy ? EXIT_FINE : EXIT_FAILED;
}
