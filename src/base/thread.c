#include "base/thread.h"

#include <signal.h>

#include "base/units.h"

#define STACK_SIZE (1 * MIB)

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    /* The thread inherits the mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(thread, &attributes, run, context);
    if (!error)
        pthread_setname_np(*thread, name);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}
