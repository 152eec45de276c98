/*
 * What outlasts the process, as the daemon drives it. Subjects use section.h.
 *
 * The loop turns the sections into text, a part in each turn, and a thread writes the file. No
 * failure here stops anything: each is a warning in the log.
 */
#pragma once

#include "base/log.h"
#include "state/section.h"

struct state *state_new(struct loop *, struct log *);
void state_free(struct state *);

/* Where the file is kept from now on; NULL for nowhere. */
void state_set_folder(struct state *, const char *folder);

/*
 * Loads the sections, and begins to save them. They come from `handed_over`, which it closes, or
 * from the file if that is -1.
 */
void state_start(struct state *, int handed_over);

/*
 * Returns a descriptor for the next process's state_start(), or -1. From now on this process never
 * replaces a file that the next one has written.
 */
int state_hand_over(struct state *);

/* Saves for the last time, and waits a short while for the disk. No section is used afterwards. */
void state_stop(struct state *);
