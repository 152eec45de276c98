/* Logs heads as they cross an upstream connection, for routes with `wire_log`. */
#pragma once

#include "upstream/route.h"

/* Does nothing for other routes. Masks whatever may be a credential, queries included. */
void wire_log(const struct route *, const char *direction, struct slice head);
