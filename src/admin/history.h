/* The JSON of /history. */
#pragma once

#include "admin/parts.h"
#include "doctor/monitor.h"

/* Covers the route named `only`, or all if that is NULL, from the step numbered `since`. */
struct parts *history_parts(struct monitor *, const char *only, uint64_t since);
