/* Findings about the running daemon: what is wrong, the evidence, and what to change. */
#pragma once

#include "admin/advice.h"

/* The JSON of /doctor, as a new object. */
struct json_t *doctor_report(const struct overview *, const struct history *);

/* How many findings there are of each code. */
void doctor_count(const struct overview *, const struct history *, unsigned found[FINDING_CODES]);
