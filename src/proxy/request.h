/* Decides whether a request may go on, in whichever protocol it came. */
#pragma once

#include "proxy/target.h"

enum admission {
    ADMISSION_WAITS, /* the client is woken to ask again */
    ADMISSION_GRANTED,
    ADMISSION_ANSWERED, /* the failure is the answer; there is a target */
    ADMISSION_REFUSED,  /* the same, and there is none */
    ADMISSION_UNREADABLE,
};

/* Clears the head's `keep_alive` if the connection should take no further request. */
enum admission request_admit(struct client *, struct head *, struct target *, struct failure *);

/* What a request is told when the budget doesn't admit its head, or that comes too slowly. */
void request_fail_for_memory(struct failure *);
void request_fail_as_slow(struct failure *);
