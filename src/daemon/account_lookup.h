/*
 * Looks up the users and groups of a snapshot on a thread, because the system may ask a directory
 * server for them.
 */
#pragma once

#include "base/loop.h"
#include "config/config.h"

struct account_lookup;

/* Takes over a snapshot from config_read(). NULL on failure. */
struct account_lookup *account_lookup_start(struct config *, struct problem *);

/* Whether it is done. If not, `owner` is woken to ask again. */
bool account_lookup_poll(const struct account_lookup *, struct task *owner);

/* Frees one that is done. Gives the snapshot back, or NULL if a name is unknown. */
struct config *account_lookup_finish(struct account_lookup *, struct problem *);
/* Frees it and its snapshot, without waiting for the thread. NULL is ignored. */
void account_lookup_cancel(struct account_lookup *);
