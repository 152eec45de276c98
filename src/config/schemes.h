/* Whether apps count on the daemon for encryption, as a command can learn it without the daemon. */
#pragma once

#include "base/problem.h"

/*
 * True only if the file and those it includes can all be read, and none has `scheme: https`. Other
 * values are not read, so secrets and variables needn't be at hand. NULL is the built-in defaults.
 */
bool config_keeps_schemes(const char *path, struct problem *);
