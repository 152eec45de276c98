/* The steps for the root, its place in the trust store, and the CAs under it. */
#pragma once

#include "cli/add/change.h"

/* Whether the plan's CA is there, is far from its end, and has a key that the daemon can read. */
bool root_check_ca(struct site *, const struct plan *);

/* Makes and trusts what the plan needs. */
bool root_prepare(struct change *, const struct plan *);
/* Deletes what it does not need. The daemon must have stopped using that. */
bool root_clean_up(struct change *, const struct plan *);
