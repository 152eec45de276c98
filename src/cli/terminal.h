/* Printing JSON, such as the daemon's replies, for a person. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* Appends a string member with its control characters escaped, so that it stays text. */
void append_printable(struct buf *, const json_t *object, const char *key);

void print_json(const json_t *, size_t flags);
