/* The words of each finding. */
#pragma once

#include "admin/symptoms.h"

/* Zeroed is empty. The advice is a paragraph, then a blank line and the YAML to change. */
struct words {
    struct buf evidence;
    struct buf advice;
};

const char *finding_name(enum finding_code);

/* For a code that the symptoms show. */
void describe_finding(struct words *, enum finding_code, const struct symptoms *);
void describe_no_traffic(struct words *, const struct overview *);
