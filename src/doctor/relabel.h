/* When there are more routes than labels, those in trouble and those with traffic get them. */
#pragma once

#include "doctor/monitor.h"

/* Each move makes new series in Prometheus. After this many, there is one for each step. */
#define MOST_LABEL_MOVES 60

void relabel(struct monitor *);
