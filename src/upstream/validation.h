/* Checks an idle HTTP/1 connection by a round trip: the route's `validate_request`. */
#pragma once

#include "upstream/connection.h"

void validation_start(struct connection *);
/* From the connection's task. Tells the pool once it knows. */
void validation_run(struct connection *);
/* Safe if none is under way. */
void validation_stop(struct connection *);
