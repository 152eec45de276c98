/* The running programs that a change concerns, from /proc. */
#pragma once

#include "cli/add/plan.h"

/* NO_ACCOUNT unless that is a keepwarm process. */
uid_t process_user(pid_t);

/* Of the programs that are captured under the plan, or that have the daemon as their proxy. */
struct programs {
    /* Lists for a person. Each program in them is older than the root's trust. */
    struct buf need_restart; /* Java and Go read the store once */
    struct buf may_need_restart;
    struct buf restarts; /* the first list again, as ca/restarts.h has it */
    bool has_php;        /* with a curl that also reads the hashed folder of roots */
};

void programs_find(struct programs *, const struct site *, const struct plan *);
void programs_clear(struct programs *);
