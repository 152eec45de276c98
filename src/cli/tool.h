/* Runs one of the system's programs, and waits for it. */
#pragma once

#include "base/buf.h"

/* Appends what it wrote, or why it could not start. True if it exited 0. */
bool tool_run(char *const *command, struct buf *output);
