/* Signals, as something for a task to read. */
#pragma once

#include "base/loop.h"
#include "base/problem.h"

enum signal_request {
    SIGNAL_NONE,
    SIGNAL_RELOAD,      /* SIGHUP */
    SIGNAL_REOPEN_LOGS, /* SIGUSR1 */
    SIGNAL_STOP,        /* SIGTERM, SIGINT */
};

/* Zeroed is closed. */
struct signals {
    struct event *event;
};

/*
 * The first step of start-up: a reload that is asked for early waits its turn, and a failed write
 * becomes an error. Until signals_open(), Ctrl-C still ends the process.
 */
void signals_hold(void);

/* From now on each signal wakes `owner`. */
bool signals_open(struct signals *, struct task *owner, struct problem *);
void signals_close(struct signals *);

enum signal_request signals_next(struct signals *);
