#include "daemon/account_lookup.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"

#define POLL_INTERVAL (2 * MILLISECOND)

struct account_lookup {
    struct config *config;
    bool found;
    struct problem problem;
    atomic_uint holders; /* the loop and the thread; the last to let go frees it */
};

static void let_go(struct account_lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->holders, 1) > 1)
        return;
    config_unref(lookup->config);
    free(lookup);
}

static void *work(void *context)
{
    struct account_lookup *lookup = context;
    lookup->found = config_look_up_accounts(lookup->config, &lookup->problem);
    let_go(lookup);
    return NULL;
}

struct account_lookup *account_lookup_start(struct config *config, struct problem *problem)
{
    struct account_lookup *lookup = xcalloc(1, sizeof(*lookup));
    lookup->config = config;
    atomic_init(&lookup->holders, 2);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, lookup);
    if (error) {
        fail(problem, "cannot start a thread to look up users: %s", strerror(error));
        config_unref(config);
        free(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}

bool account_lookup_is_done(const struct account_lookup *lookup, struct task *owner)
{
    bool done = atomic_load(&lookup->holders) == 1;
    if (!done)
        task_wake_at(owner, task_now(owner) + POLL_INTERVAL);
    return done;
}

struct config *account_lookup_finish(struct account_lookup *lookup, struct problem *problem)
{
    struct config *config = lookup->found ? config_ref(lookup->config) : NULL;
    *problem = lookup->problem;
    let_go(lookup);
    return config;
}

void account_lookup_cancel(struct account_lookup *lookup)
{
    if (lookup)
        let_go(lookup);
}
