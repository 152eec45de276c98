/* Says what libyaml's complaint means for the author of a configuration file. */
#pragma once

#include "base/slice.h"
#include "config/report.h"

#define NO_BREAK_SPACE "\xc2\xa0"

/* Advice to append to a syntax error on this line, or "" if there is none. */
const char *syntax_hint(struct slice yaml, unsigned line);

/* The first outside quotes and comments, or line 0. YAML stumbles over one only further on. */
struct position find_no_break_space(struct slice yaml, unsigned last_line);

/* Where the byte at `offset` is. */
struct position position_of_byte(struct slice yaml, size_t offset);
