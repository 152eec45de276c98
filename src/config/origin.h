/* In which file, and where, each field of a snapshot was set. */
#pragma once

#include "config/config.h"
#include "config/report.h"

void origin_record(struct config *, const void *field, struct position);

/* Line 0 if the file did not set this field, or this item of a list. */
struct position origin_of(const struct config *, const void *field);

/* The same for a field of `rule`, which may have come from the defaults. */
struct position origin_of_setting(const struct config *, const struct rule *, const void *field);

/* Adds a warning that points at a field. Past the first few, it adds none. */
void warn_at(struct config *, const void *field, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void origins_clear(struct config *);
