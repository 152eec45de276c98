#include "cli/stats_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"
#include "cli/terminal.h"

/* The heading, a blank line, the titles, the total and the note of what is left out. */
#define LINES_BESIDES_ROUTES 5

typedef void cell_writer(struct buf *, const json_t *row, const char *key);

static void write_number(struct buf *cell, const json_t *row, const char *key)
{
    if (json_is_null(json_object_get(row, key)))
        buf_printf(cell, "off");
    else
        buf_printf(cell, "%" JSON_INTEGER_FORMAT, number_in(row, key));
}

static void write_sum(struct buf *cell, const json_t *row, const char *key)
{
    json_int_t sum = 0;
    const char *name;
    const json_t *count;
    json_object_foreach (json_object_get(row, key), name, count)
        sum += json_integer_value(count);
    buf_printf(cell, "%" JSON_INTEGER_FORMAT, sum);
}

/* Rounds down, so that 100% means all. */
static void write_share(struct buf *cell, const json_t *row, const char *key)
{
    json_int_t requests = number_in(row, "requests");
    if (requests > 0)
        buf_printf(cell, "%" JSON_INTEGER_FORMAT "%%",
                   MIN(100 * number_in(row, key) / requests, 100));
    else
        buf_printf(cell, "-");
}

static void write_route(struct buf *cell, const json_t *row, const char *key)
{
    append_printable(cell, row, key);
    if (buf_len(cell) == 0)
        buf_printf(cell, "total");
}

static const struct column {
    const char *title;
    const char *key;
    cell_writer *write;
    const char *within; /* the member that has the key, if the row itself does not */
    bool is_text;
    bool optional;      /* shown once its total is not 0 */
    unsigned sacrifice; /* its turn to go on a narrow screen; 0 stays */
} columns[] = {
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

#define GAP 2
#define COLUMNS COUNT_OF(columns)

static const json_t *holder_of(const struct column *column, const json_t *row)
{
    return column->within ? json_object_get(row, column->within) : row;
}

/* A NULL row is the titles. Returns its width, in characters. */
static size_t write_cell(struct buf *cell, const struct column *column, const json_t *row)
{
    buf_clear(cell);
    if (row)
        column->write(cell, holder_of(column, row), column->key);
    else
        buf_printf(cell, "%s", column->title);
    size_t width = 0;
    for (size_t i = 0; i < buf_len(cell); i++)
        width += (buf_slice(cell).ptr[i] & 0xc0) != 0x80;
    return width;
}

static void print_row(const json_t *row, const size_t widths[COLUMNS])
{
    struct buf cell = {0};
    for (size_t i = 0; i < COLUMNS; i++) {
        if (widths[i] == 0)
            continue;
        int padding = (int)(widths[i] - write_cell(&cell, &columns[i], row));
        printf("%*s%.*s%*s", (i ? GAP : 0) + (columns[i].is_text ? 0 : padding), "",
               SLICE_ARGS(buf_slice(&cell)), columns[i].is_text ? padding : 0, "");
    }
    putchar('\n');
    buf_clear(&cell);
}

static size_t line_width(const size_t widths[COLUMNS])
{
    size_t width = 0;
    for (size_t i = 0; i < COLUMNS; i++)
        width += widths[i] ? GAP + widths[i] : 0;
    return width - GAP;
}

static void drop_columns_to_fit(size_t widths[COLUMNS], size_t max_width)
{
    for (unsigned turn = 1; turn < COLUMNS && line_width(widths) > max_width; turn++) {
        for (size_t i = 0; i < COLUMNS; i++)
            widths[i] = columns[i].sacrifice == turn ? 0 : widths[i];
    }
}

/* The last row is the total. */
static void print_rows(const json_t *const *rows, size_t count, size_t max_width)
{
    size_t widths[COLUMNS] = {0};
    struct buf cell = {0};
    for (size_t i = 0; i < COLUMNS; i++) {
        if (columns[i].optional &&
            number_in(holder_of(&columns[i], rows[count - 1]), columns[i].key) == 0)
            continue;
        for (size_t row = 0; row < count; row++) {
            size_t width = write_cell(&cell, &columns[i], rows[row]);
            widths[i] = MAX(widths[i], width);
        }
    }
    buf_clear(&cell);
    drop_columns_to_fit(widths, max_width);
    for (size_t row = 0; row < count; row++)
        print_row(rows[row], widths);
}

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
    print_rows(rows, shown + 2, options.max_width);
    if (count == 0)
        puts("No routes yet. Each upstream appears here with its first request.");
    else if (shown < count)
        printf("Quieter routes not shown: %zu\n", count - shown);
    free(rows);
}
