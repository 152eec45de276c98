/* What this kernel lacks, found by asking it and not from its version. */
#pragma once

#include "base/log.h"
#include "config/config.h"

/* Logs one line for each feature that suffers. The listeners must be open. */
void kernel_report_gaps(struct log *, const struct config *);
