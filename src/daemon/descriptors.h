/* The process's file descriptors: how many it may have, and how many clients that makes. */
#pragma once

#include <stddef.h>

/* Opens /dev/null on any of the three that is closed, so that no socket gets log lines. */
void descriptors_fill_standard(void);

/* Raises the soft limit to the hard one, and returns it. */
unsigned descriptors_raise_limit(void);

/* The most clients that leave room for the listeners and for pooled connections. At least 1. */
unsigned descriptors_for_clients(unsigned limit, size_t listeners, unsigned max_total);
