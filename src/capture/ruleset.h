/*
 * The firewall rules that send connections to the daemon, after the host's own have let them out.
 * They change no address: a packet is marked, routed to loopback, and delivered with tproxy.
 *
 * New connections are captured only while that is being renewed, and while this process lives.
 * Open connections outlive both.
 */
#pragma once

#include "capture/nftables.h"
#include "config/config.h"

/* The name of the table that vanishes with this process, and of its counters. */
#define RULESET_TABLE "keepwarm"
#define COUNTER_UNANSWERED "unanswered" /* captured SYNs that had to be sent again */
/* SYNs before and after the host's firewall: the app's on their way in from loopback... */
#define COUNTER_CALLS_BEGUN "calls_begun"
#define COUNTER_CALLS_PASSED "calls_passed"
/* ...and the daemon's on their way out, to where an app has just called. */
#define COUNTER_DIALS_BEGUN "dials_begun"
#define COUNTER_DIALS_PASSED "dials_passed"

/* Zeroed is closed. */
struct ruleset {
    struct nftables *nftables;
    struct buf routed; /* the commands that last wrote the chain of that name */
};

/* Fails if a privilege or a kernel feature is missing, or if another process holds the rules. */
bool ruleset_open(struct ruleset *, struct problem *);
void ruleset_close(struct ruleset *);

/* Replaces the choice of connections. `daemon_user` is never captured. */
bool ruleset_configure(struct ruleset *, const struct capture_settings *, uid_t daemon_user,
                       struct problem *);

/*
 * Whether connections go direct to an address that the daemon could not reach, until it answers.
 * That is for a daemon that must not try a name's other addresses, so that the app can.
 */
bool ruleset_avoid_unreachable(struct ruleset *, bool avoids, struct problem *);

/* Captures the family of this listener for BEAT_LIFETIME from now. False if that had no effect. */
bool ruleset_renew(const union address *listener);
/* Stops at once, until the next renewal. */
bool ruleset_pause(struct ruleset *, struct problem *);

/* Puts back what `nft flush ruleset` removes, and follows changes to the host's routing rules. */
bool ruleset_repair(struct ruleset *, uid_t daemon_user, struct problem *);

/* Deletes the table that stays behind, if it is there. Fails while a process holds the rules. */
bool ruleset_remove(struct nftables *, struct problem *);
