/* What a probe found, and how that is told. */
#pragma once

#include "cli/probe_client.h"

#define PROBE_REQUESTS 5

/* Why the first connection served no more requests. */
enum series_end {
    SERIES_COMPLETE,
    SERIES_ANNOUNCED_CLOSE,
    SERIES_UNANNOUNCED_CLOSE,
    SERIES_STRAY_BYTES,
};

enum idle_end {
    IDLE_NOT_TESTED,
    IDLE_HUNG_UP,
    IDLE_SURVIVED,
    IDLE_DROPPED, /* it looked open to the end, but was not */
};

struct findings {
    struct probe_dial dial;
    struct probe_reply replies[PROBE_REQUESTS];
    unsigned served; /* at least 1 */
    enum series_end series_end;
    enum idle_end idle_end;
    duration_t idled;
};

/* The TLS options that were given, which the rule must repeat. */
struct probe_trust {
    const char *ca_file;
    bool insecure;
};

void report_reuse(const struct probe_target *, const struct findings *);
void report_idle(const struct findings *);
void report_rule(const struct probe_target *, const struct probe_trust *, const struct findings *);
