/* ${NAME} and ${NAME:-FALLBACK} in a value, from the environment. "$${" is a plain "${". */
#pragma once

#include "base/buf.h"
#include "base/problem.h"

/* Appends `text` with its variables filled in. What they hold is not searched for more. */
bool variables_expand(struct buf *, const char *text, struct problem *);
