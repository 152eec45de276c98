/*
 * Remembers whom interception has failed, by user and host, so that they can be tunnelled instead.
 * A client whose user is unknown goes by its IP address.
 */
#pragma once

#include "proxy/target.h"

/* Some apps reject a certificate just by closing. So may a healthy one, now and then. */
#define FAILURES_IN_A_ROW 3

/* Counts a failure. True if it settles the matter, by being `certain` or the last of a run. */
bool rejections_add(struct client *, const struct target *, bool certain);
/*
 * A request came. That ends a run of failures only in its own unit, since a busy app that trusts
 * the CA says nothing about the user's other apps. What is settled stays so.
 */
void rejections_end_run(struct client *, const struct target *);
bool rejections_are_settled(struct client *, const struct target *);

/* After a reload: forgets those whose rule or CA has changed. */
void rejections_reconfigure(struct proxy *);
void rejections_clear(struct proxy *);
