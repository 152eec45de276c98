/*
 * Threads for computing that would hold up the loop. Only the loop's thread calls these functions.
 *
 * The queue allocates nothing: a job is part of its connection, which has one at a time. So the
 * limits on connections bound the queue, and their timeouts bound the wait.
 */
#pragma once

#include "base/loop.h"

/* From thread_pool_add() until `done`, the loop must not touch what `run` uses. */
struct job {
    /* On any thread. If it returns false, `done` can wait until thread_pool_await(). */
    bool (*run)(struct job *);
    void (*done)(struct job *); /* afterwards, on the loop; may free the job */

    TAILQ_ENTRY(job) link;
    struct job_list *list; /* NULL while it runs */
    bool awaited;
};

/* It starts with a limit of 0 threads. */
struct thread_pool *thread_pool_new(struct loop *);
/* Cancel or await every job first. This waits for those that are running. */
void thread_pool_free(struct thread_pool *);

/*
 * The loop runs the jobs itself, a few in each turn. Threads start or wake only under a backlog,
 * and then work until no job is left.
 */
void thread_pool_set_limit(struct thread_pool *, unsigned threads);

/* An urgent job goes before all that are not. */
void thread_pool_add(struct thread_pool *, struct job *, bool urgent);
/* Has `done` called as soon as the job has run, which may be at once. */
void thread_pool_await(struct thread_pool *, struct job *);
/* Takes back a job that has not begun. False if it is too late. */
bool thread_pool_cancel(struct thread_pool *, struct job *);
/* Blocks until the job has run, here if it had not begun, and calls `done`. */
void thread_pool_finish(struct thread_pool *, struct job *);

/* How many cores this process may run on. */
unsigned usable_cores(void);
