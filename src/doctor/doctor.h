/* What is wrong now, with the evidence and what to change, and what was wrong lately. */
#pragma once

#include "doctor/findings/daemon.h"

/* Appends the JSON of /doctor. */
void doctor_render(struct buf *, const struct overview *, const struct monitor *);

/* How many routes have this finding, leaving out those where it is unconfirmed. */
unsigned doctor_count(const struct monitor *, enum finding_code);
unsigned doctor_count_of_daemon(const struct overview *, const struct monitor *,
                                const struct daemon_finding_kind *);
