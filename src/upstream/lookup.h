/* Waits until the names of a route's backends have addresses. */
#pragma once

#include "upstream/backend.h"

/* Zeroed is stopped. */
struct lookup {
    struct task *owner;
    mono_t began;
    bool public_only; /* refuses a name that has a loopback or link-local address */
    bool of_parent;
    size_t count;
    struct name_lookup *names;
};

void lookup_start(struct lookup *, const struct backends *, bool public_only, struct task *owner);
/* Call it whenever the owner is woken, until it is no longer waiting. One name is enough. */
enum lookup_result lookup_step(struct lookup *, mono_t deadline, struct failure *);
void lookup_stop(struct lookup *);
