#include "base/loop.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <time.h>

/* A wait that took less than this found its events already there. */
#define SHORTEST_SLEEP MILLISECOND
#define LONG_TURN (10 * MILLISECOND)
/* A timer that is this late shows that the process was stopped, frozen or starved. */
#define SHORTEST_PAUSE (200 * MILLISECOND)

/* A stop can begin just as a wait returns, and then nothing but SIGCONT tells it from sleep. */
static volatile sig_atomic_t was_stopped;

static void on_continue(int number)
{
    (void)number;
    was_stopped = true;
}

mono_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static void on_wakeup(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct loop *loop = context;
    loop->wakeup_at = NEVER;
}

bool loop_init(struct loop *loop)
{
    struct event_config *config = must_exist(event_config_new());
    /* The environment could switch on the changelist, which is unsafe with duplicated fds. */
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV | EVENT_BASE_FLAG_NOLOCK);
    event_config_require_features(config, EV_FEATURE_ET | EV_FEATURE_EARLY_CLOSE);
    *loop = (struct loop){
        .events = event_base_new_with_config(config),
        .now = clock_now(),
        .buffers.budget.limit = SIZE_MAX,
        .wakeup_at = NEVER,
    };
    event_config_free(config);
    if (!loop->events)
        return false;
    TAILQ_INIT(&loop->ready);
    sigaction(SIGCONT, &(struct sigaction){.sa_handler = on_continue, .sa_flags = SA_RESTART},
              NULL);
    loop->wakeup = must_exist(evtimer_new(loop->events, on_wakeup, loop));
    return true;
}

void loop_destroy(struct loop *loop)
{
    event_free(loop->wakeup);
    event_base_free(loop->events);
    timers_clear(&loop->timers);
    buf_store_clear(&loop->buffers);
}

static void wait_for_events(struct loop *loop)
{
    mono_t next = timers_earliest(&loop->timers);
    if (next <= loop->now) {
        event_base_loop(loop->events, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        return;
    }
    if (next < loop->wakeup_at || !evtimer_pending(loop->wakeup, NULL)) {
        duration_t wait = MIN(next - loop->now, HOUR);
        evtimer_add(loop->wakeup, (&(struct timeval){wait / SECOND, wait % SECOND}));
        loop->wakeup_at = loop->now + wait;
    }
    event_base_loop(loop->events, EVLOOP_ONCE);
}

/* libevent hands over only so many events at a time. */
static void take_all_events(struct loop *loop)
{
    struct task **last;
    do {
        last = loop->ready.tqh_last;
        event_base_loop(loop->events, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    } while (loop->ready.tqh_last != last);
}

static void begin_turn(struct loop *loop)
{
    mono_t idle_from = clock_now();
    errno = 0;
    wait_for_events(loop);
    /* Freezing a cgroup sends no signal, but interrupts the wait. */
    bool interrupted = errno == EINTR;
    loop->last_turn = loop->now;
    loop->now = clock_now();
    loop->events_since = loop->now - idle_from > SHORTEST_SLEEP ? loop->now : loop->last_turn;
    if (interrupted || was_stopped) {
        was_stopped = false;
        loop->events_since = 0;
    }
    duration_t lateness = loop->now - MAX(timers_earliest(&loop->timers), loop->last_turn);
    if (lateness > SHORTEST_PAUSE) {
        loop->paused_from = loop->last_turn;
        loop->paused_until = loop->now;
    }
    if (loop->now - loop->events_since > LONG_TURN || lateness > LONG_TURN)
        take_all_events(loop);
}

static void unqueue(struct task *task)
{
    TAILQ_REMOVE(&task->loop->ready, task, link);
    task->link.tqe_prev = NULL;
}

static void run_tasks(struct loop *loop)
{
    for (struct timer *due; (due = timers_pop_due(&loop->timers, loop->now));)
        task_wake(CONTAINER_OF(due, struct task, timer));
    for (struct task *task; (task = TAILQ_FIRST(&loop->ready));) {
        unqueue(task);
        task->run(task);
    }
}

void loop_run(struct loop *loop)
{
    loop->now = clock_now();
    for (run_tasks(loop); !loop->stopping; run_tasks(loop))
        begin_turn(loop);
    loop->stopping = false;
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
}

void task_init(struct task *task, struct loop *loop, void (*run)(struct task *))
{
    *task = (struct task){.loop = loop, .run = run};
}

void task_wake(struct task *task)
{
    if (!task->link.tqe_prev)
        TAILQ_INSERT_TAIL(&task->loop->ready, task, link);
}

void task_wake_at(struct task *task, mono_t at)
{
    timer_set_by(&task->loop->timers, &task->timer, at);
}

void task_yield(struct task *task)
{
    task_wake_at(task, task_now(task));
}

bool task_due(struct task *task, mono_t deadline)
{
    const struct loop *loop = task->loop;
    if (deadline < loop->paused_until && deadline > loop->paused_from)
        deadline += loop->paused_until - loop->paused_from;
    if (loop->now >= deadline)
        return true;
    task_wake_at(task, deadline);
    return false;
}

void task_cancel(struct task *task)
{
    if (task->link.tqe_prev)
        unqueue(task);
    timer_cancel(&task->loop->timers, &task->timer);
}
