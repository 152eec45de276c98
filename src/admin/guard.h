/* Keeps web pages away from the admin endpoint, and other hosts from changing anything. */
#pragma once

#include "admin/server.h"
#include "config/config.h"

/* NULL if the request may go ahead, or else why it may not. */
const char *guard_objection(const struct admin_request *, const struct config *);

/* Whether the kernel says that root or the daemon's own user made the request, on this host. */
bool guard_trusts_user(const struct admin_request *);
