/* The dashboard's files, which embed.sh compiles in. */
#pragma once

#include "base/slice.h"

struct asset {
    const char *name;
    struct slice content;
};

/* Ends with a zeroed one. */
extern const struct asset assets[];
