/*
 * The firewall rules that send connections to the daemon. They apply only while they are being
 * renewed, and vanish with this process. Open connections outlive both.
 */
#pragma once

#include "capture/nftables.h"
#include "config/config.h"

/* NULL if a privilege or a kernel feature is missing, or if another process holds the rules. */
struct nftables *redirect_open(struct problem *);
/* NULL is ignored. */
void redirect_close(struct nftables *);

/* Replaces the rules. `daemon_user` is never captured. */
bool redirect_configure(struct nftables *, const struct capture_settings *, uid_t daemon_user,
                        struct problem *);

/* Redirects the family of this listener for BEAT_LIFETIME from now. False if that had no effect. */
bool redirect_renew(const union address *listener);
/* Stops at once, until the next renewal. */
bool redirect_pause(struct nftables *, struct problem *);

/* Puts back what `nft flush ruleset` removes, if it has. */
bool redirect_repair(struct nftables *, struct problem *);
