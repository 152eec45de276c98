/* What `add` and `remove` can't do without an edit of the operator's. Each problem names it. */
#pragma once

#include "cli/add/plan.h"

bool site_allows_adding(const struct site *, struct problem *);
bool site_allows_user(const struct site *, const char *user, struct problem *);
bool site_allows_host(const struct site *, const struct endpoint *host, bool captures,
                      struct problem *);

/* False if a rule in another file would intercept with no CA for it. */
bool site_allows_plan(const struct site *, const struct plan *, struct problem *);
