/*
 * Closes finished sockets a moment late. By then the peer has usually read its response and closed
 * too, so a stray byte from it provokes no reset, and the close has less to do.
 */
#pragma once

#include "base/loop.h"

#define CLOSER_SLOTS 64

struct closer {
    struct task task;
    int fds[CLOSER_SLOTS]; /* a ring */
    unsigned first, count;
};

void closer_init(struct closer *, struct loop *);
/* Takes a socket that has been shut down for writing. */
void closer_add(struct closer *, int fd);
/* Closes them all now. False if there were none. */
bool closer_shed(struct closer *);
