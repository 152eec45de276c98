/*
 * Findings about the daemon as a whole, or about its settings. Each is a state that is judged when
 * somebody asks, so none leaves an event. To add one, list it in daemon.c.
 */
#pragma once

#include "doctor/monitor.h"

struct daemon_finding {
    const char *title;
    bool critical;
    const char *rule; /* NULL unless it is about one */
    struct buf evidence;
    struct buf advice; /* a paragraph, a blank line and the YAML to change */
    wall_t began;
};

/* Takes each finding that a kind has. */
struct daemon_report {
    const struct overview *overview;
    const struct monitor *monitor;
    void (*take)(struct daemon_report *, const struct daemon_finding *);
};

/* Passes the finding on, and frees its words. */
void daemon_report_add(struct daemon_report *, struct daemon_finding *);

struct daemon_finding_kind {
    const char *code;
    void (*find)(struct daemon_report *);
};

/* It ends with a zeroed one. */
extern const struct daemon_finding_kind daemon_finding_kinds[];

/* certificates.c */
void find_expiring_certificates(struct daemon_report *);
/* When the rule's client certificate expires. 0 if it has none, or only that of the defaults. */
time_t client_certificate_expiry(const struct config *, const struct rule *);

/* The rules, and at `rule_count` the defaults. */
static inline const struct rule *config_rule_at(const struct config *config, size_t index)
{
    return index < config->rule_count ? &config->rules[index] : &config->defaults;
}
