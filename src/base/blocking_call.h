/*
 * Runs a function that may block for any length of time, on a thread of its own. The loop polls
 * for its end, so the thread needs no descriptor and may outlive the loop.
 */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"

/* Part of a struct that holds all that `run` uses. The loop leaves that alone while it runs. */
struct blocking_call {
    void (*run)(struct blocking_call *);
    void (*free)(struct blocking_call *); /* on either thread */

    mono_t started;
    atomic_uint holders; /* the loop and the thread; the last to let go frees it */
};

/* Returns 0. If there is no thread for it, frees the call and returns an errno. */
int blocking_call_start(struct blocking_call *, const char *thread_name);

/* Whether `run` has returned. If not, `owner` is woken to ask again. */
bool blocking_call_poll(const struct blocking_call *, struct task *owner);

/* The same, but it blocks for up to `timeout`. For when the loop has stopped. */
bool blocking_call_wait(const struct blocking_call *, duration_t timeout);

/* Frees the call: now if it has ended, and otherwise when it does. Never waits. */
void blocking_call_release(struct blocking_call *);
