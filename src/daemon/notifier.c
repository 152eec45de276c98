#include "daemon/notifier.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/libsystemd.h"

#define STATUS_PERIOD (5 * SECOND)
#define TIME_TO_EXIT (10 * SECOND)
#define PINGS_PER_WATCHDOG_PERIOD 4

static int open_spare(void)
{
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

/* Whether it changed. */
static bool update_status(struct notifier *notifier)
{
    struct pool_gauges pool = upstreams_gauges(notifier->upstreams);
    struct counters total = {0};
    upstreams_counters(notifier->upstreams, &total);
    char status[STATUS_SIZE] = "";
    (void)snprintf(status, sizeof(status),
                   "%sClients %u; leased %u, available %u, pending %u; requests %" PRIu64
                   ", opened %" PRIu64 ", reused %" PRIu64,
                   notifier->remark, proxy_counters(notifier->proxy)->clients, pool.leased,
                   pool.available, pool.pending, total.requests, total.opened, total.reused);
    bool changed = strcmp(status, notifier->status) != 0;
    memcpy(notifier->status, status, sizeof(status));
    return changed;
}

/* `state` is whole lines, or empty to report only a change of status. */
static void notify(struct notifier *notifier, const char *state)
{
    if (!notifier->upstreams || (!update_status(notifier) && !*state))
        return;
    char *message = xasprintf("%sSTATUS=%s\n", state, notifier->status);
    /* Each message takes a descriptor. With none left, the watchdog would kill a busy daemon. */
    close(notifier->spare_fd);
    systemd_notify(message);
    notifier->spare_fd = open_spare();
    free(message);
}

static void report(struct task *task)
{
    struct notifier *notifier = CONTAINER_OF(task, struct notifier, task);
    notify(notifier, notifier->watchdog ? "WATCHDOG=1\n" : "");
    task_wake_at(task, task_now(task) + notifier->period);
}

void notifier_start(struct notifier *notifier, const struct upstreams *upstreams,
                    const struct proxy *proxy)
{
    if (!systemd_is_listening())
        return;
    uint64_t watchdog_period = NEVER;
    bool watchdog = systemd_watchdog_period(&watchdog_period);
    *notifier = (struct notifier){
        .upstreams = upstreams,
        .proxy = proxy,
        .period = MIN((duration_t)(watchdog_period / PINGS_PER_WATCHDOG_PERIOD), STATUS_PERIOD),
        .watchdog = watchdog,
        .spare_fd = open_spare(),
        .remark = "",
    };
    task_init(&notifier->task, upstreams->io->loop, report);
    task_wake(&notifier->task);
    notify(notifier, "READY=1\n");
}

void notifier_destroy(struct notifier *notifier)
{
    if (!notifier->upstreams)
        return;
    task_cancel(&notifier->task);
    close(notifier->spare_fd);
    *notifier = (struct notifier){0};
}

void notify_reloading(struct notifier *notifier)
{
    char state[64];
    (void)snprintf(state, sizeof(state), "RELOADING=1\nMONOTONIC_USEC=%" PRId64 "\n", clock_now());
    notify(notifier, state);
}

void notify_reloaded(struct notifier *notifier, bool accepted)
{
    notifier->remark = accepted ? "" : "The last reload was refused. ";
    notify(notifier, "READY=1\n");
}

void notify_stopping(struct notifier *notifier, duration_t longest_drain)
{
    char state[64];
    (void)snprintf(state, sizeof(state), "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64 "\n",
                   longest_drain + TIME_TO_EXIT);
    notifier->remark = "Draining. ";
    notify(notifier, state);
}

void notify_replaced(struct notifier *notifier, pid_t successor)
{
    char state[64];
    (void)snprintf(state, sizeof(state), "MAINPID=%d\n", successor);
    notify(notifier, state);
    notifier_destroy(notifier);
}

bool stderr_is_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    if (!journal || fstat(STDERR_FILENO, &file) != 0)
        return false;
    char ours[64];
    (void)snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(journal, ours) == 0;
}
