/* The JSON of /connections. `only` is a route's name, or NULL for every route. */
#pragma once

#include "doctor/overview.h"

void connections_render(struct buf *, const struct overview *, const char *only);
