/* Logs heads as they cross an upstream connection, for routes with `wire_log`. */
#pragma once

#include "http/request.h"
#include "upstream/route.h"

/* These do nothing for other routes. They mask whatever may be a credential, queries included. */
void wire_log_request(const struct route *, const struct request *);
void wire_log_response(const struct route *, const struct head *);
