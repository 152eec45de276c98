/* What the daemon tells systemd: its state, its counters, and that it is alive. Else silent. */
#pragma once

#include "proxy/proxy.h"

#define STATUS_SIZE 256

/* Zeroed is silent. */
struct notifier {
    const struct upstreams *upstreams;
    const struct proxy *proxy;
    struct task task;
    duration_t period;
    bool watchdog;
    int spare_fd;
    const char *remark; /* goes before the counters */
    char status[STATUS_SIZE];
};

/* Says that start-up is complete, and begins the periodic reports. */
void notifier_start(struct notifier *, const struct upstreams *, const struct proxy *);
void notifier_destroy(struct notifier *);

void notify_reloading(struct notifier *);
void notify_reloaded(struct notifier *, bool accepted);
void notify_stopping(struct notifier *, duration_t longest_drain);
/* Has systemd follow that process in place of this one, which is silent from now on. */
void notify_replaced(struct notifier *, pid_t successor);

/* Whether standard error leads to the journal. */
bool stderr_is_journal(void);
