/* The reply of /stats as a table, with the busiest route first. */
#pragma once

#include <jansson.h>

struct table_options {
    double request_rate; /* for the heading; negative leaves it out */
    size_t max_lines;    /* the quietest routes are left out to fit */
    size_t max_width;    /* and the columns that matter least */
};

void print_stats_table(const json_t *stats, struct table_options);
