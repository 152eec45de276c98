/* Says what libyaml's complaint means for the author of a configuration file. */
#pragma once

#include "base/slice.h"
#include "config/report.h"

/* Advice to append to a syntax error on this line, or "" if there is none. */
const char *syntax_hint(struct slice yaml, unsigned line);

/* Where the byte at `offset` is. */
struct position position_of_byte(struct slice yaml, size_t offset);
