/* What the host's own rules in nftables are like. Those of iptables-legacy can't be seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It changes whenever any of them does. */
uint32_t firewall_generation(void);

/* Whether any looks at a socket's user, group or cgroup. True if they can't be read. */
bool firewall_tells_users_apart(void);

/* The packets in one of the ruleset's counters. */
int64_t firewall_count(const char *counter);
