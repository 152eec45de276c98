/* Finds a rule by host or by name, at a cost that doesn't grow with the number of rules. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* Also names the rules that have no name. False if two are given the same one. */
bool rule_index_build(struct config *, const struct report *);
void rule_index_clear(struct config *);
