/* GET /config. It can be many megabytes long, so it is written a few rules at a time. */
#pragma once

#include "admin/parts.h"
#include "config/config.h"

/* Holds a reference, so that a reload does not change a reply that has begun. */
struct parts *settings_parts(struct config *);
