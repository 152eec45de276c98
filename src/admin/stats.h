/* The JSON of /stats and /connections. `only` is a route's name, or NULL for every route. */
#pragma once

#include "admin/overview.h"

void stats_render(struct buf *, const struct overview *, const char *only);
void connections_render(struct buf *, const struct overview *, const char *only);
