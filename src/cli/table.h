/* Prints JSON objects as the rows of a table, for a person. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

typedef void cell_writer(struct buf *, const json_t *row, const char *key);

struct column {
    const char *title;
    const char *key;
    cell_writer *write;
    const char *within; /* the member that has the key, if the row itself does not */
    bool is_text;
    bool optional;      /* shown once its value in the last row is not 0 */
    unsigned sacrifice; /* its turn to go on a narrow screen; 0 stays */
};

struct table {
    const struct column *columns;
    size_t column_count;
    const json_t *const *rows; /* NULL stands for the titles */
    size_t row_count;
};

void print_table(const struct table *, size_t max_width);

/* null is "off". */
void write_number(struct buf *, const json_t *row, const char *key);
/* Seconds, as in "340 ms" or "2.5 min". 0 is "-". */
void write_duration(struct buf *, const json_t *row, const char *key);
