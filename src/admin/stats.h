/* The JSON of /stats. `only` is a route's name, or NULL for every route. */
#pragma once

#include "admin/parts.h"
#include "doctor/overview.h"

struct parts *stats_parts(const struct overview *, const char *only);
