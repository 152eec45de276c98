/* A file that embed.sh has compiled in. A list of them ends with a zeroed one. */
#pragma once

#include "base/slice.h"

struct asset {
    const char *name;
    struct slice content;
};
