/* Finds a rule by host or by name, at a cost that doesn't grow with the number of rules. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* Also names the rules that have no name. False if two are given the same one. */
bool rule_index_build(struct config *, const struct report *);
void rule_index_clear(struct config *);

/* Requests that a drop-in gets, and that a rule of the main file would get without the drop-ins. */
struct overlap {
    struct endpoint hosts;           /* a pattern that covers some */
    const struct endpoint *included; /* the drop-in's match */
    const struct rule *main;
};

/* Visits every main rule that loses requests, at least once. Stops when a visit returns false. */
typedef bool overlap_visitor(const struct overlap *, const void *context);
bool rule_index_each_overlap(const struct config *, overlap_visitor *, const void *context);
