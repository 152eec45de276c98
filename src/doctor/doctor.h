/* What is wrong now, with the evidence and what to change, and what was wrong lately. */
#pragma once

#include "doctor/monitor.h"

/* Of the daemon as a whole, and so not one of `finding_kinds`. It leaves no event. */
extern const struct finding_kind no_traffic;

/* Appends the JSON of /doctor. */
void doctor_render(struct buf *, const struct overview *, const struct monitor *);

/* How many routes have this finding, leaving out those where it is unconfirmed. */
unsigned doctor_count(const struct monitor *, enum finding_code);
bool doctor_finds_no_traffic(const struct monitor *);
