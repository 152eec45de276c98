/*
 * Runs work that must not end halfway, even by SIGKILL. It runs in a child, in a session of its
 * own, and the two processes stand in for each other.
 */
#pragma once

#include <stdbool.h>

typedef int supervised_work(void *context);

/*
 * If the child is killed, this process calls `recover`. Returns the exit code of either. It returns
 * in both processes, so the caller only cleans up and exits.
 */
int supervise(supervised_work *work, supervised_work *recover, void *context);

/* For the work: whether the command was told to end, or was killed. */
bool supervisor_wants_stop(void);
