/* libnftables. It is loaded on first use, so the daemon, which is the same program, never has it.
 */
#pragma once

#include "base/problem.h"

struct nftables;

/* NULL if this build or host has no libnftables, or the process lacks CAP_NET_ADMIN. */
struct nftables *nftables_open(struct problem *);
/* The kernel then deletes the tables that were made with `flags owner`. NULL is ignored. */
void nftables_close(struct nftables *);

/* Runs commands in nft's syntax, as one transaction. The problem is nft's first complaint. */
bool nftables_run(struct nftables *, const char *commands, struct problem *);
