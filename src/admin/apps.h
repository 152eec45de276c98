#pragma once

#include "proxy/apps.h"

/* Appends the JSON of /apps. */
void apps_render(struct buf *, const struct apps *);
