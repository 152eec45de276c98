/* Where the files go that steered programs read: trust bundles, and scripts that they load. */
#pragma once

#include "base/problem.h"

/*
 * Makes the folder, and returns its absolute path for the caller to free; or NULL. It is `chosen`
 * if that is not NULL, else the user's state folder, else with `may_be_temporary` one under /tmp.
 * A folder is refused if another user could write to it, or swap a folder or link on the way to it.
 */
char *workspace_open(const char *chosen, bool may_be_temporary, struct problem *);

#define OPTION_WORKSPACE(path)                                      \
    {                                                               \
        .name = "dir", .argument = "DIR", .value = (path),          \
        .help = "Where to keep CA bundles and scripts for the app", \
    }
