/* The section "routes" of the state: what would cost an app a call if it had to be learned again.
 */
#pragma once

#include "upstream/route.h"

void saved_routes_init(struct upstreams *);
