#include "upstream/lookup.h"

#include <assert.h>
#include <stdlib.h>

#include "net/happy_eyeballs.h"
#include "upstream/parent.h"

/* A healthy name server answers sooner. One slow name must not hold up those that are known. */
#define WAIT_FOR_OTHER_NAMES (250 * MILLISECOND)

struct name_lookup {
    struct host_watch watch;
    enum lookup_result result;
};

void lookup_start(struct lookup *lookup, const struct backends *set, bool public_only,
                  struct task *owner)
{
    *lookup = (struct lookup){owner,           task_now(owner),
                              public_only,     set->parent != NULL,
                              set->name_count, xcalloc(set->name_count, sizeof(*lookup->names))};
    for (size_t i = 0; i < lookup->count; i++)
        host_watch_endpoint(&lookup->names[i].watch, set->resolver, &set->names[i].first_hop,
                            owner);
}

enum lookup_result lookup_step(struct lookup *lookup, mono_t deadline, struct failure *failure)
{
    assert(lookup->count > 0);
    struct failure last;
    bool found = false, waiting = false;
    for (struct name_lookup *name = lookup->names; name < lookup->names + lookup->count; name++) {
        if (name->result == LOOKUP_WAITING)
            name->result = host_lookup(&name->watch, &last);
        if (name->result == LOOKUP_FOUND && lookup->public_only &&
            host_has_address_where(name->watch.host, address_is_host_only)) {
            fail_as_host_only(failure);
            return LOOKUP_FAILED;
        }
        found = found || name->result == LOOKUP_FOUND;
        waiting = waiting || name->result == LOOKUP_WAITING;
    }
    if (waiting &&
        !task_due(lookup->owner, found ? lookup->began + WAIT_FOR_OTHER_NAMES : deadline))
        return LOOKUP_WAITING;
    if (found)
        return LOOKUP_FOUND;
    if (waiting)
        failure_set(&last, ERROR_DNS_TIMEOUT, "no DNS answer in time (connect_timeout)");
    *failure = last;
    if (lookup->of_parent)
        failure_blame_parent(failure);
    return LOOKUP_FAILED;
}

void lookup_stop(struct lookup *lookup)
{
    for (size_t i = 0; i < lookup->count; i++)
        host_watch_stop(&lookup->names[i].watch);
    free(lookup->names);
    *lookup = (struct lookup){0};
}
