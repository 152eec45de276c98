/* The process that an upgrade starts, as the old one sees it. handover.h gives the steps. */
#pragma once

#include "base/loop.h"
#include "daemon/handover.h"

enum successor_state {
    SUCCESSOR_STARTING,
    SUCCESSOR_READY,
    SUCCESSOR_FAILED,
};

struct successor;

/* False if whatever runs this process would take its exit for the end of the service. */
bool successor_check_possible(struct problem *);

/*
 * Runs the file that this process was started from, as it is now, with these arguments and a copy
 * of each socket. Wakes `owner` when there is news. NULL on failure.
 */
struct successor *successor_start(char *const *argv, const struct handover *sockets,
                                  struct task *owner, struct problem *);

/* Gives the reason with SUCCESSOR_FAILED. One that takes too long is killed, and has failed. */
enum successor_state successor_poll(struct successor *, struct problem *);
pid_t successor_pid(const struct successor *);

/* Tells one that is ready to serve, as handover_release(), and frees it. Returns the channel. */
int successor_release(struct successor *, int state);
/* Kills it, and frees it. */
void successor_cancel(struct successor *);
