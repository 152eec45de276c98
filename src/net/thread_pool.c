#include "net/thread_pool.h"

#include <assert.h>
#include <event2/event.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"

/* How long the loop spends on jobs before it attends to its sockets again. */
#define SHARE_OF_A_TURN MILLISECOND
/* Handing a job over adds a tenth to its cost. That pays once a few milliseconds of work wait. */
#define BACKLOG 32

TAILQ_HEAD(job_list, job);

struct thread_pool {
    struct task task;
    int bell; /* an eventfd, by which a thread wakes the task; -1 until threads are allowed */
    struct event *bell_event;
    pthread_t *threads;
    unsigned started, limit;
    mono_t turn, share_ends;

    pthread_mutex_t lock; /* guards what follows, and the links of jobs */
    pthread_cond_t has_work, has_finished;
    struct job_list urgent, ordinary; /* not yet begun */
    struct job_list finished, parked; /* have run; nobody is waiting for the parked ones */
    unsigned queued, asleep;
    bool stopping;
};

/* Under the lock */

static void put(struct job_list *list, struct job *job)
{
    TAILQ_INSERT_TAIL(list, job, link);
    job->list = list;
}

static bool is_queued(const struct thread_pool *pool, const struct job *job)
{
    return job->list == &pool->urgent || job->list == &pool->ordinary;
}

static struct job *take(struct thread_pool *pool, struct job *job)
{
    if (!job)
        return NULL;
    pool->queued -= is_queued(pool, job);
    TAILQ_REMOVE(job->list, job, link);
    job->list = NULL;
    return job;
}

static struct job *take_next(struct thread_pool *pool)
{
    return take(pool, TAILQ_FIRST(TAILQ_EMPTY(&pool->urgent) ? &pool->ordinary : &pool->urgent));
}

/* A thread */

static void *work(void *context)
{
    struct thread_pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct job *job = take_next(pool);
        if (!job) {
            pool->asleep++;
            pthread_cond_wait(&pool->has_work, &pool->lock);
            pool->asleep--;
            continue;
        }
        pthread_mutex_unlock(&pool->lock);
        bool has_news = job->run(job);
        pthread_mutex_lock(&pool->lock);
        bool is_due = has_news || job->awaited;
        bool rings = is_due && TAILQ_EMPTY(&pool->finished);
        put(is_due ? &pool->finished : &pool->parked, job);
        pthread_cond_signal(&pool->has_finished);
        /* Outside the lock, as the loop may take over this core and want the lock at once. */
        pthread_mutex_unlock(&pool->lock);
        if (rings)
            eventfd_write(pool->bell, 1);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* The loop */

static void start_thread(struct thread_pool *pool)
{
    if (thread_start(&pool->threads[pool->started], "keepwarm-tls", work, pool) == 0)
        pool->started++;
}

/* Each finishes the job that it has. */
static void stop_threads(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    while (pool->started > 0)
        pthread_join(pool->threads[--pool->started], NULL);
    pool->stopping = false;
}

/* Calls `done` for one job, after running it if no thread is at work. False if none. */
static bool complete_one(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct job *finished = take(pool, TAILQ_FIRST(&pool->finished));
    struct job *job = finished || pool->started > pool->asleep ? finished : take_next(pool);
    pthread_mutex_unlock(&pool->lock);
    if (!job)
        return false;
    if (!finished)
        job->run(job);
    job->done(job);
    return true;
}

static void run(struct task *task)
{
    struct thread_pool *pool = CONTAINER_OF(task, struct thread_pool, task);
    if (pool->turn != task_now(task)) {
        pool->turn = task_now(task);
        pool->share_ends = clock_now() + SHARE_OF_A_TURN;
    }
    while (complete_one(pool)) {
        if (clock_now() >= pool->share_ends) {
            task_yield(task);
            return;
        }
    }
}

static void on_bell(evutil_socket_t fd, short what, void *task)
{
    (void)fd, (void)what;
    task_wake(task);
}

/* It is edge-triggered, so every write is an event, and nobody needs to read it. */
static bool open_bell(struct thread_pool *pool)
{
    if (pool->bell >= 0)
        return true;
    pool->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (pool->bell < 0)
        return false;
    event_assign(pool->bell_event, pool->task.loop->events, pool->bell,
                 EV_READ | EV_ET | EV_PERSIST, on_bell, &pool->task);
    if (event_add(pool->bell_event, NULL) != 0) {
        close(pool->bell);
        pool->bell = -1;
    }
    return pool->bell >= 0;
}

struct thread_pool *thread_pool_new(struct loop *loop)
{
    struct thread_pool *pool = xcalloc(1, sizeof(*pool));
    task_init(&pool->task, loop, run);
    pool->bell = -1;
    pool->bell_event = must_exist(event_new(loop->events, -1, 0, on_bell, &pool->task));
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->has_finished, NULL);
    TAILQ_INIT(&pool->urgent);
    TAILQ_INIT(&pool->ordinary);
    TAILQ_INIT(&pool->finished);
    TAILQ_INIT(&pool->parked);
    return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
    stop_threads(pool);
    assert(pool->queued == 0 && TAILQ_EMPTY(&pool->parked));
    while (complete_one(pool))
        continue;
    task_cancel(&pool->task);
    event_free(pool->bell_event);
    if (pool->bell >= 0)
        close(pool->bell);
    pthread_cond_destroy(&pool->has_finished);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool->threads);
    free(pool);
}

void thread_pool_set_limit(struct thread_pool *pool, unsigned threads)
{
    if (threads == pool->limit)
        return;
    stop_threads(pool);
    pool->limit = threads > 0 && open_bell(pool) ? threads : 0;
    pool->threads = xrealloc(pool->threads, pool->limit * sizeof(*pool->threads));
    task_wake(&pool->task);
}

void thread_pool_add(struct thread_pool *pool, struct job *job, bool urgent)
{
    pthread_mutex_lock(&pool->lock);
    job->awaited = false;
    put(urgent ? &pool->urgent : &pool->ordinary, job);
    bool has_backlog = ++pool->queued > BACKLOG, has_sleeper = pool->asleep > 0;
    pthread_mutex_unlock(&pool->lock);
    if (has_backlog && has_sleeper)
        pthread_cond_signal(&pool->has_work);
    else if (has_backlog && pool->started < pool->limit)
        start_thread(pool);
    if (pool->turn == task_now(&pool->task) && clock_now() >= pool->share_ends)
        task_yield(&pool->task);
    else
        task_wake(&pool->task);
}

void thread_pool_await(struct thread_pool *pool, struct job *job)
{
    pthread_mutex_lock(&pool->lock);
    job->awaited = true;
    bool is_parked = job->list == &pool->parked;
    if (is_parked)
        take(pool, job);
    pthread_mutex_unlock(&pool->lock);
    if (is_parked)
        job->done(job);
}

bool thread_pool_cancel(struct thread_pool *pool, struct job *job)
{
    pthread_mutex_lock(&pool->lock);
    bool in_time = is_queued(pool, job);
    if (in_time)
        take(pool, job);
    pthread_mutex_unlock(&pool->lock);
    return in_time;
}

void thread_pool_finish(struct thread_pool *pool, struct job *job)
{
    if (thread_pool_cancel(pool, job)) {
        job->run(job);
    } else {
        pthread_mutex_lock(&pool->lock);
        while (!job->list)
            pthread_cond_wait(&pool->has_finished, &pool->lock);
        take(pool, job);
        pthread_mutex_unlock(&pool->lock);
    }
    job->done(job);
}

unsigned usable_cores(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) == 0)
        return (unsigned)CPU_COUNT(&cores);
    return (unsigned)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}
