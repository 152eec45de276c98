/*
 * The processes of one daemon. Those that upgrades have replaced may run for days, so the newest
 * keeps a channel to each, and passes on what the operator asks for. A signal could not do that:
 * systemd and the terminal signal them all, and a second SIGTERM ends a process at once.
 */
#pragma once

#include "base/loop.h"
#include "daemon/handover.h"

/* One byte each. Versions share these values, and ignore those that they don't know. */
enum order {
    ORDER_NONE = 0,
    ORDER_REOPEN_LOGS = 1,
    ORDER_RELOAD = 2,
    ORDER_STOP = 3, /* the end of the channel means this too */
    ORDER_EXIT = 4,
};

/* Zeroed, with an owner, is the only process. */
struct generations {
    struct task *owner; /* woken by an order, and when an older process ends */
    struct event **older;
    size_t older_count;
    struct event *newest; /* the channel from the process that serves now; or NULL */
};

/* Takes the channels of a handover that has been confirmed. */
void generations_inherit(struct generations *, struct handover *);
void generations_close(struct generations *);

void generations_order_older(const struct generations *, enum order);
/* Call it whenever the owner is woken. */
void generations_forget_ended(struct generations *);

/* Adds the channels to a handover. They stay open here. */
void generations_offer(const struct generations *, struct handover *);
/* Leaves the older processes to the new one, and takes its orders from `channel`. */
void generations_hand_over(struct generations *, int channel);
enum order generations_next_order(struct generations *);
