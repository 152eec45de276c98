/*
 * The state's file in its folder. These functions block.
 *
 * A file that is damaged or newer is renamed, so that a person can still look at it. Each function
 * writes a `warning` if it does that or fails, and otherwise leaves it alone.
 */
#pragma once

#include <stdatomic.h>

#include "state/format.h"

void state_file_load(const char *folder, struct state_section *first, struct problem *warning);

/*
 * Makes the folder if it is missing, and replaces the file unless it has this text already. Writers
 * take turns, also between processes. Nothing is written if `cancelled` is set by this one's turn.
 */
bool state_file_write(const char *folder, struct slice text, const atomic_bool *cancelled,
                      struct problem *warning);
