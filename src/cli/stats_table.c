#include "cli/stats_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/table.h"
#include "cli/terminal.h"

/* The heading, a blank line, the titles, the total and the note of what is left out. */
#define LINES_BESIDES_ROUTES 5

static void write_sum(struct buf *cell, const json_t *row, const char *key)
{
    json_int_t sum = 0;
    const char *name;
    const json_t *count;
    json_object_foreach (json_object_get(row, key), name, count)
        sum += json_integer_value(count);
    buf_printf(cell, "%" JSON_INTEGER_FORMAT, sum);
}

/* Of all calls. Rounds down, so that 100% means all. */
static void write_share(struct buf *cell, const json_t *row, const char *key)
{
    json_int_t calls = number_in(row, "requests") + number_in(row, "tunnels");
    if (calls > 0)
        buf_printf(cell, "%" JSON_INTEGER_FORMAT "%%", MIN(100 * number_in(row, key) / calls, 100));
    else
        buf_printf(cell, "-");
}

static void write_route(struct buf *cell, const json_t *row, const char *key)
{
    append_printable(cell, row, key);
    if (buf_len(cell) == 0)
        buf_printf(cell, "total");
}

static const struct column columns[] = {
    {"ROUTE", "route", write_route, .is_text = true},
    {"RULE", "rule", append_printable, .is_text = true, .sacrifice = 1},
    {"LEASED", "leased", .write = write_number},
    {"AVAILABLE", "available", .write = write_number},
    {"PENDING", "pending", .write = write_number},
    {"MAX", "max", .write = write_number},
    {"STREAMS", "streams", write_number, .optional = true, .sacrifice = 4},
    {"REQUESTS", "requests", write_number, .sacrifice = 6},
    {"OPENED", "opened", write_number, .sacrifice = 3},
    {"REUSE", "reused", .write = write_share},
    {"RETRIES", "retries", write_number, .optional = true, .sacrifice = 2},
    {"TUNNELS", "tunnels", write_number, .optional = true, .sacrifice = 5},
    {"5XX", "5xx", write_number, .within = "responses", .optional = true, .sacrifice = 7},
    {"ERRORS", "errors", .write = write_sum},
};

static void print_heading(const json_t *stats, double request_rate)
{
    long long up = number_in(stats, "uptime_seconds");
    long long clients = number_in(stats, "clients");
    struct buf line = {0};
    buf_printf(&line, "keepwarm ");
    append_printable(&line, stats, "version");
    buf_printf(&line, ", up ");
    if (up >= 86400)
        buf_printf(&line, "%lldd ", up / 86400);
    buf_printf(&line, "%lld:%02lld:%02lld, %lld client%s", up / 3600 % 24, up / 60 % 60, up % 60,
               clients, clients == 1 ? "" : "s");
    if (request_rate >= 0)
        buf_printf(&line, ", %.0f requests/s", request_rate);
    if (json_is_true(json_object_get(stats, "draining")))
        buf_printf(&line, ", draining");
    if (json_is_true(json_object_get(stats, "last_reload_refused")))
        buf_printf(&line, ", last reload refused");
    printf("%.*s\n\n", SLICE_ARGS(buf_slice(&line)));
    buf_clear(&line);
}

static int busiest_first(const void *a, const void *b)
{
    const json_t *one = *(const json_t *const *)a;
    const json_t *other = *(const json_t *const *)b;
    json_int_t lead = number_in(one, "requests") + number_in(one, "tunnels") -
                      number_in(other, "requests") - number_in(other, "tunnels");
    return (lead < 0) - (lead > 0);
}

void print_stats_table(const json_t *stats, struct table_options options)
{
    const json_t *routes = json_object_get(stats, "routes");
    size_t count = json_array_size(routes);
    size_t shown = MIN(count, MAX(options.max_lines, LINES_BESIDES_ROUTES) - LINES_BESIDES_ROUTES);
    const json_t **rows = xcalloc(count + 2, sizeof(*rows));
    for (size_t i = 0; i < count; i++)
        rows[1 + i] = json_array_get(routes, i);
    qsort(rows + 1, count, sizeof(*rows), busiest_first);
    rows[1 + shown] = json_object_get(stats, "total");

    print_heading(stats, options.request_rate);
    print_table(&(struct table){columns, COUNT_OF(columns), rows, shown + 2}, options.max_width);
    if (count == 0)
        puts("No routes yet. Each upstream appears here with its first request.");
    else if (shown < count)
        printf("Quieter routes not shown: %zu\n", count - shown);
    free(rows);
}
