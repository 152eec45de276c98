#include "cli/table.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/admin_client.h"

#define GAP 2

void write_number(struct buf *cell, const json_t *row, const char *key)
{
    if (json_is_null(json_object_get(row, key)))
        buf_printf(cell, "off");
    else
        buf_printf(cell, "%" JSON_INTEGER_FORMAT, number_in(row, key));
}

void write_duration(struct buf *cell, const json_t *row, const char *key)
{
    static const struct {
        double from, size;
        const char *name;
    } units[] = {{7200, 3600, "h"}, {120, 60, "min"}, {1, 1, "s"}, {0, 0.001, "ms"}};
    double seconds = json_number_value(json_object_get(row, key));
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && seconds < units[unit].from)
        unit++;
    double amount = seconds / units[unit].size;
    if (seconds > 0)
        buf_printf(cell, "%.*f %s", amount < 10 ? 1 : 0, amount, units[unit].name);
    else
        buf_printf(cell, "-");
}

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

static void print_row(const struct table *table, const json_t *row, const size_t *widths)
{
    const struct column *columns = table->columns;
    struct buf cell = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        if (widths[i] == 0)
            continue;
        int padding = (int)(widths[i] - write_cell(&cell, &columns[i], row));
        printf("%*s%.*s%*s", (i ? GAP : 0) + (columns[i].is_text ? 0 : padding), "",
               SLICE_ARGS(buf_slice(&cell)),
               columns[i].is_text && i + 1 < table->column_count ? padding : 0, "");
    }
    putchar('\n');
    buf_clear(&cell);
}

static size_t line_width(const struct table *table, const size_t *widths)
{
    size_t width = 0;
    for (size_t i = 0; i < table->column_count; i++)
        width += widths[i] ? GAP + widths[i] : 0;
    return width - GAP;
}

static void drop_columns_to_fit(const struct table *table, size_t *widths, size_t max_width)
{
    for (unsigned turn = 1; turn < table->column_count && line_width(table, widths) > max_width;
         turn++) {
        for (size_t i = 0; i < table->column_count; i++)
            widths[i] = table->columns[i].sacrifice == turn ? 0 : widths[i];
    }
}

void print_table(const struct table *table, size_t max_width)
{
    const struct column *columns = table->columns;
    const json_t *const *rows = table->rows;
    size_t count = table->row_count;
    size_t *widths = xcalloc(table->column_count, sizeof(*widths));
    struct buf cell = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        if (columns[i].optional &&
            number_in(holder_of(&columns[i], rows[count - 1]), columns[i].key) == 0)
            continue;
        for (size_t row = 0; row < count; row++) {
            size_t width = write_cell(&cell, &columns[i], rows[row]);
            widths[i] = MAX(widths[i], width);
        }
    }
    buf_clear(&cell);
    drop_columns_to_fit(table, widths, max_width);
    for (size_t row = 0; row < count; row++)
        print_row(table, rows[row], widths);
    free(widths);
}
