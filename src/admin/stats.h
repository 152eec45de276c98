/* The JSON of /stats. `only` is a route's name, or NULL for every route. */
#pragma once

#include "doctor/overview.h"

void stats_render(struct buf *, const struct overview *, const char *only);
