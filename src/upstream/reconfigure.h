/* Carries routes over to a new config, with their connections wherever those are still right. */
#pragma once

#include "upstream/route.h"

/* Moves every route to its rule in `upstreams->config`, and warms those that it names. */
void routes_configure(struct upstreams *);
