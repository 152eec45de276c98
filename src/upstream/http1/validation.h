/* Checks an idle HTTP/1 connection by a round trip: the route's `validate_request`. */
#pragma once

#include "upstream/http1/state.h"

void validation_start(struct connection *);
/* From the connection's task. Tells the pool once it knows. */
void validation_run(struct connection *);
/* Returns why the connection can't serve another request, if it can't. */
enum close_reason validation_end(struct connection *);
