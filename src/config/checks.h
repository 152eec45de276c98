/* What is wrong with settings taken together, though each is fine alone. */
#pragma once

#include "config/config.h"
#include "config/report.h"

#define MAX_CAPTURE_ITEMS 256

/* False for a contradiction. A setting that merely has no effect adds a warning. */
bool checks_pass(struct config *, const struct report *);

/* The part of that which the loading of client certificates relies on. */
bool key_pair_checks_pass(struct config *, const struct report *);

/* The part of that which needs only `capture`. It also fills in `capture.listen`. */
bool capture_checks_pass(struct config *, const struct report *);
