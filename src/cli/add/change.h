/*
 * Makes the host match a plan. Each step looks at what is there, and prints a line only if it has
 * work to do. So the same steps add, remove, undo, and finish a run that was cut short.
 *
 * Apps work between any two steps: the root is trusted before the daemon shows a certificate, and
 * until it shows no more. A new CA gets a new folder, so the drop-in's rename changes all at once.
 */
#pragma once

#include "cli/add/programs.h"

struct change {
    struct site *site;
    struct problem *problem;
    bool dry_run;
    bool may_stop; /* a signal makes the next step fail */
    bool is_undoing;
    bool needs_reload; /* the daemon may hold something other than the files */
    bool started_capture;
    unsigned steps;
};

/* Prints a step. If false, the caller returns `dry_run` and does nothing. */
bool change_step(struct change *, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* These follow root_prepare(). Until the clean-up, the earlier plan can be committed again. */
bool change_list_restarts(struct change *, const struct plan *, const struct programs *);
bool change_commit(struct change *, const struct plan *);
bool change_clean_up(struct change *, const struct plan *);
