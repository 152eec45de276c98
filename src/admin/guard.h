/* Keeps web pages away from the admin endpoint, and other hosts from changing anything. */
#pragma once

#include <event2/http.h>

#include "config/config.h"

/* NULL if the request may go ahead, or else why it may not. */
const char *guard_objection(struct evhttp_request *, const struct config *);
