/* Durations and sizes, as people write them. */
#pragma once

#include <stddef.h>

#include "base/problem.h"
#include "base/units.h"

#define QUANTITY_TEXT_SIZE 48

/* "500ms", "5 min", "1h30m", "1.5s" or "0", up to a year. Any other bare number is refused. */
bool duration_parse(duration_t *, const char *text, struct problem *);
/* The canonical form, such as "1m30s"; "off" for NEVER. */
const char *duration_format(duration_t, char text[QUANTITY_TEXT_SIZE]);

/* Bytes, "64KiB", "64 kB" or "1M", up to 1 GiB. Every multiple is of 1024. */
bool size_parse(size_t *, const char *text, struct problem *);
const char *size_format(size_t, char text[QUANTITY_TEXT_SIZE]);
