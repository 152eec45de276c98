/* Who holds a route's connections, and for how long. */
#pragma once

#include "upstream/view.h"

struct long_leases {
    duration_t threshold;
    unsigned count;
    duration_t longest;
    union address holder; /* of the longest */
};

struct long_leases leases_longer_than(const struct route *, duration_t threshold);

/* Appends a sentence that names the user and unit that hold the most connections, if known. */
void describe_holders(struct buf *, const struct route *);
