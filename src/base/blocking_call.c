#include "base/blocking_call.h"

#include <unistd.h>

#include "base/thread.h"

static bool has_ended(const struct blocking_call *call)
{
    return atomic_load(&call->holders) == 1;
}

static void *work(void *context)
{
    struct blocking_call *call = context;
    call->run(call);
    blocking_call_release(call);
    return NULL;
}

int blocking_call_start(struct blocking_call *call, const char *thread_name)
{
    call->started = clock_now();
    atomic_init(&call->holders, 2);
    pthread_t thread;
    int error = thread_start(&thread, thread_name, work, call);
    if (error)
        call->free(call);
    else
        pthread_detach(thread);
    return error;
}

bool blocking_call_poll(const struct blocking_call *call, struct task *owner)
{
    if (has_ended(call))
        return true;
    /* The longer it has taken, the less often it is worth asking. */
    duration_t pause = MIN(MAX((task_now(owner) - call->started) / 8, MILLISECOND), SECOND / 10);
    task_wake_at(owner, task_now(owner) + pause);
    return false;
}

bool blocking_call_wait(const struct blocking_call *call, duration_t timeout)
{
    for (mono_t until = clock_now() + timeout; !has_ended(call) && clock_now() < until;)
        usleep(MILLISECOND);
    return has_ended(call);
}

void blocking_call_release(struct blocking_call *call)
{
    if (atomic_fetch_sub(&call->holders, 1) == 1)
        call->free(call);
}
