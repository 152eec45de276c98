/* The process's file descriptors: how many it may have, and how many clients that makes. */
#pragma once

#include <stddef.h>

/* Opens /dev/null on any of the three that is closed, so that no socket gets log lines. */
void descriptors_fill_standard(void);

/* Raises the soft limit to the hard one, and returns it. */
unsigned descriptors_raise_limit(void);

/* What the daemon's own needs leave for clients and upstream connections. At least 1. */
unsigned descriptors_for_connections(unsigned limit, size_t listeners);

/* The most clients that leave some of those for the pool, even while all are idle. */
unsigned descriptors_for_clients(unsigned for_connections, unsigned max_total);
