/*
 * The event loop: a clock, a run queue and timers, on top of libevent.
 *
 * Every object that waits has a task. A lower layer never runs its owner's code; it wakes the
 * owner's task, which looks at what changed. A task may be woken for nothing, so each run asks
 * again for every deadline that it still has.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/buf.h"
#include "base/timer.h"

struct event;
struct event_base;

struct task {
    struct loop *loop;
    void (*run)(struct task *); /* may free the task, after task_cancel() */
    TAILQ_ENTRY(task) link;
    struct timer timer;
};

struct loop {
    struct event_base *events;
    mono_t now;       /* read once a turn */
    mono_t last_turn; /* what `now` was before */
    /* How early this turn's events may have happened; 0 if the process was stopped meanwhile. */
    mono_t events_since;
    mono_t paused_from, paused_until; /* the last time that the loop was badly held up */
    struct buf_store buffers;

    TAILQ_HEAD(, task) ready;
    struct timers timers;
    struct event *wakeup;
    mono_t wakeup_at;
    bool stopping;
};

mono_t clock_now(void);

/* False if the system has no descriptors for it. */
bool loop_init(struct loop *);
void loop_destroy(struct loop *);

/* Runs until loop_stop(), and may be run again. */
void loop_run(struct loop *);
void loop_stop(struct loop *);

/* An empty buffer that recycles its memory through the loop. */
static inline struct buf loop_buf(struct loop *loop)
{
    return (struct buf){.store = &loop->buffers};
}

void task_init(struct task *, struct loop *, void (*run)(struct task *));

/* Runs the task later in this turn. */
void task_wake(struct task *);
/* Runs the task at `at`, or earlier. */
void task_wake_at(struct task *, mono_t at);
/* Runs the task in the next turn, once others have had their input. */
void task_yield(struct task *);
/*
 * Whether `deadline` has passed. If not, the task is woken by then. A deadline that fell in a pause
 * of our own is put off by that pause, so that no peer is blamed for it.
 */
bool task_due(struct task *, mono_t deadline);
void task_cancel(struct task *);

static inline mono_t task_now(const struct task *task)
{
    return task->loop->now;
}
