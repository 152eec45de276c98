/* Opens what `log.access` names. */
#pragma once

#include "base/problem.h"

/* Gives a descriptor for log_sink_redirect(), which is -1 for NULL. Never waits for a reader. */
bool access_file_open(const char *name, int *fd, struct problem *);
/* Whether this user could open it. Creates and opens nothing. */
bool access_file_check(const char *name, struct problem *);
/* For one that was not used after all. */
void access_file_close(int fd);
