/* The body of a reply that is too large to write in one turn of the loop. */
#pragma once

#include "base/buf.h"

struct parts {
    /* Appends the next part, which is never empty. Returns whether more follow. */
    bool (*next)(struct parts *, struct buf *);
    void (*free)(struct parts *);
};
