/* Whether another user could change files that programs will run or trust. */
#pragma once

#include <sys/stat.h>

#include "base/problem.h"

/* By its mode or its ACL. The caller's private group is no other user. */
bool others_can_write(const char *path, const struct stat *);

/* False if another user could swap a folder or link of this absolute path, as far as it exists. */
bool path_check_safe(const char *path, struct problem *);
