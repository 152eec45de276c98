/* /metrics, in Prometheus's text format. */
#pragma once

#include "doctor/doctor.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_render(struct buf *, const struct overview *, struct monitor *);
