/* keepwarm capture: holds the firewall rules that send apps to the daemon. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/monitor.h"
#include "capture/removal.h"
#include "cli/options.h"
#include "config/survey.h"
#include "daemon/libsystemd.h"
#include "daemon/notifier.h"
#include "daemon/signals.h"

#define PACKAGE_USER "keepwarm"

struct capture {
    const char *path, *user;
    uint64_t stamp; /* of the files, when they were last read */
    struct loop loop;
    struct log log;
    struct task task;
    struct signals signals;
    struct monitor monitor;
    char notified[sizeof(((struct monitor *)0)->status)];
    struct problem problem;
    bool failed;
};

static void reload(struct capture *capture)
{
    struct problem problem;
    capture->stamp = config_stamp(capture->monitor.config);
    struct config *config = config_load_capture(capture->path, &problem);
    if (config && monitor_configure(&capture->monitor, config, &problem))
        log_info(&capture->log, "reloaded %s", capture->path);
    else
        log_error(&capture->log, "reload refused, and nothing changed: %s", problem.text);
    config_unref(config);
}

/* Ready once it has a status, so that an app which starts after the unit is already captured. */
static void notify(struct capture *capture)
{
    if (strcmp(capture->notified, capture->monitor.status) == 0)
        return;
    memcpy(capture->notified, capture->monitor.status, sizeof(capture->notified));
    char *message = xasprintf("READY=1\nSTATUS=%s", capture->notified);
    systemd_notify(message);
    free(message);
}

static void run(struct task *task)
{
    struct capture *capture = CONTAINER_OF(task, struct capture, task);
    enum signal_request request = signals_next(&capture->signals);
    if (request == SIGNAL_RELOAD)
        reload(capture);
    bool was_connected = monitor_is_connected(&capture->monitor);
    capture->failed |= !monitor_step(&capture->monitor, &capture->problem);
    /* A daemon hangs up when it has taken a new file, and so does one that is replaced. */
    if (!was_connected && !capture->failed &&
        config_stamp(capture->monitor.config) != capture->stamp)
        reload(capture);
    notify(capture);
    if (capture->failed || request == SIGNAL_STOP)
        loop_stop(&capture->loop);
}

static bool run_until_stopped(struct capture *capture, struct config *config)
{
    struct problem *problem = &capture->problem;
    if (config->capture.listen.count == 0)
        return fail(problem, "there is nobody to capture; set capture.users or capture.groups");
    if (!loop_init(&capture->loop))
        return fail(problem, "cannot start the event loop: %s", strerror(errno));
    log_init(&capture->log, &capture->loop);
    capture->log.journal = stderr_is_journal();
    task_init(&capture->task, &capture->loop, run);

    capture->failed = !monitor_start(&capture->monitor, &capture->task, &capture->log,
                                     capture->user, config, problem) ||
                      !signals_open(&capture->signals, &capture->task, problem);
    if (!capture->failed)
        loop_run(&capture->loop);

    monitor_stop(&capture->monitor);
    signals_close(&capture->signals);
    task_cancel(&capture->task);
    log_destroy(&capture->log);
    loop_destroy(&capture->loop);
    return !capture->failed;
}

int cli_capture(int argc, char **argv)
{
    struct capture capture = {.path = config_default_path()};
    bool remove = false;
    const struct cli_option options[] = {
        OPTION_CONFIG(&capture.path),
        {"user", 0, "USER", "The user that the daemon runs as", .value = &capture.user},
        {"remove", 0, NULL, "Remove the rules and routes that capture has left, and exit",
         .flag = &remove},
        {0},
    };
    const struct usage usage = {
        .command = "capture",
        .synopsis = "[OPTION]...",
        .about = "Sends the connections that `capture` in the file names to the daemon, for as\n"
                 "long as the daemon answers. It runs in the foreground, and needs CAP_NET_ADMIN.\n"
                 "Without --user, the daemon's user is " PACKAGE_USER " if there is such a user,\n"
                 "and otherwise the user of the first daemon that answers.",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    if (remove)
        return capture_remove(&capture.problem) ? EXIT_FINE : report_failure(&capture.problem);
    signals_hold();
    if (!capture.user && user_id_of(PACKAGE_USER) != NO_ACCOUNT)
        capture.user = PACKAGE_USER;

    struct config *config = config_load_capture(capture.path, &capture.problem);
    if (!config) {
        /* With no prefix, as editors expect FILE:LINE:COLUMN. */
        (void)fprintf(stderr, "%s\n", capture.problem.text);
        return EXIT_FAILED;
    }
    capture.stamp = config_stamp(config);
    bool fine = run_until_stopped(&capture, config);
    config_unref(config);
    return fine ? EXIT_FINE : report_failure(&capture.problem);
}
