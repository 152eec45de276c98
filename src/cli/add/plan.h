/* What `add` has set up, or is to set up. Its drop-in is the only record of that. */
#pragma once

#include <jansson.h>

#include "cli/add/site.h"

struct plan {
    json_t *hosts; /* each pattern, with an array of the users who are captured for it */
    unsigned ca;   /* the number of the CA's folder; 0 if it has no CA of its own */
    bool needs_ca; /* that CA is yet to be made */
    bool has_root;
    const char *text; /* of the drop-in, in the site's arena; NULL for none */
};

/* With no drop-in, the plan is empty. The caller frees `hosts`, even after a failure. */
bool plan_read(struct plan *, struct site *, struct problem *);
/* Sets `text` from the rest. */
void plan_render(struct plan *, const struct plan *before, struct site *);

/* A new object, whose keys are the users of all hosts. */
json_t *plan_users(const struct plan *);
bool plan_has_users(const struct plan *);
const char *plan_ca_path(const struct plan *, struct site *, const char *name);

/* A pattern of `hosts`, which has been parsed before. */
struct endpoint plan_host(const char *pattern);
/* A rule in another file that would lose calls to a rule for this host, or NULL. */
const struct rule *overlapping_rule(const struct site *, const struct endpoint *host);
/* Whether a rule in another file intercepts all of this host, so that it needs no rule. */
bool is_intercepted_by_others(const struct site *, const struct endpoint *host);
