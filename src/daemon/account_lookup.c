#include "daemon/account_lookup.h"

#include <stdlib.h>

#include "base/blocking_call.h"

struct account_lookup {
    struct blocking_call call;
    struct config *config;
    bool found;
    struct problem problem;
};

static void look_up(struct blocking_call *call)
{
    struct account_lookup *lookup = CONTAINER_OF(call, struct account_lookup, call);
    lookup->found = config_look_up_accounts(lookup->config, &lookup->problem);
}

static void free_lookup(struct blocking_call *call)
{
    struct account_lookup *lookup = CONTAINER_OF(call, struct account_lookup, call);
    config_unref(lookup->config);
    free(lookup);
}

struct account_lookup *account_lookup_start(struct config *config, struct problem *problem)
{
    struct account_lookup *lookup = xmalloc(sizeof(*lookup));
    *lookup = (struct account_lookup){{.run = look_up, .free = free_lookup}, .config = config};
    int error = blocking_call_start(&lookup->call, "keepwarm-users");
    if (error)
        fail(problem, "cannot start a thread to look up users: %s", strerror(error));
    return error ? NULL : lookup;
}

bool account_lookup_poll(const struct account_lookup *lookup, struct task *owner)
{
    return blocking_call_poll(&lookup->call, owner);
}

struct config *account_lookup_finish(struct account_lookup *lookup, struct problem *problem)
{
    struct config *config = lookup->found ? config_ref(lookup->config) : NULL;
    *problem = lookup->problem;
    blocking_call_release(&lookup->call);
    return config;
}

void account_lookup_cancel(struct account_lookup *lookup)
{
    if (lookup)
        blocking_call_release(&lookup->call);
}
