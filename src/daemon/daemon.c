#include "daemon/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "daemon/access_file.h"
#include "daemon/account_lookup.h"
#include "daemon/descriptors.h"
#include "daemon/generations.h"
#include "daemon/kernel.h"
#include "daemon/listeners.h"
#include "daemon/notifier.h"
#include "daemon/signals.h"
#include "daemon/successor.h"
#include "state/state.h"

/* After an upgrade, the time for admin requests that were already accepted to be answered. */
#define ADMIN_GRACE SECOND

struct daemon {
    struct launch *launch;
    struct loop loop;
    struct log log;
    struct io io;
    struct upstreams *upstreams; /* holds the config in force */
    struct proxy *proxy;
    struct admin *admin;
    struct listeners listeners;
    struct signals signals;
    struct notifier notifier;
    struct generations generations;

    struct task task;
    unsigned announced_client_cap;
    struct account_lookup *lookup; /* while a reload waits for the system's users and groups */
    struct successor *successor;   /* while an upgrade is under way */
    bool reload_postponed;         /* until that reload ends, or that upgrade fails */
    mono_t next_ca_check;
    bool replaced; /* by an upgrade */
    bool stopping;
    bool signalled;         /* to stop. An order from the newest process does not count */
    const char *exit_cause; /* of an exit that waits for nobody; or NULL */
    mono_t earliest_exit, stop_deadline;
};

static const struct config *settings(const struct daemon *daemon)
{
    return daemon->upstreams->config;
}

static const char *source_name(const struct config *config)
{
    return config->path ? config->path : "the built-in defaults";
}

static void fit_clients_to_descriptors(struct daemon *daemon)
{
    const struct limits *limits = &settings(daemon)->limits;
    unsigned limit = descriptors_raise_limit();
    size_t sockets = daemon->listeners.open.count + daemon->listeners.inherited.count;
    unsigned usable = descriptors_for_connections(limit, sockets);
    unsigned cap = descriptors_for_clients(usable, limits->max_total);
    if (cap >= limits->max_clients)
        cap = UNLIMITED;
    proxy_cap_clients(daemon->proxy, cap, usable);
    if (cap != UNLIMITED && cap != daemon->announced_client_cap)
        log_at(&daemon->log, limits->max_clients == UNLIMITED ? LEVEL_INFO : LEVEL_WARN,
               "max_clients is lowered to %u, because the hard limit on open files is %u; raise "
               "that with ulimit -Hn or LimitNOFILE=",
               cap, limit);
    daemon->announced_client_cap = cap;
}

/* All or nothing: whatever can fail comes before the first change. */
static bool adopt(struct daemon *daemon, struct config *config, struct problem *problem)
{
    int access_fd;
    if (!access_file_open(config->access_log, &access_fd, problem))
        return false;
    struct listener_set plan = {0};
    if (!daemon->replaced && !listeners_plan(&daemon->listeners, config, &plan, problem)) {
        access_file_close(access_fd);
        return false;
    }
    if (!handover_confirm(&daemon->launch->handover, problem)) {
        listeners_abandon(&plan);
        access_file_close(access_fd);
        return false;
    }
    daemon->log.level = config->log_level;
    log_sink_redirect(&daemon->log.access, access_fd);
    if (config != settings(daemon)) {
        admin_before_reload(daemon->admin);
        upstreams_configure(daemon->upstreams, config);
    }
    if (daemon->replaced)
        listeners_avoid(&daemon->listeners, config);
    else
        listeners_apply(&daemon->listeners, config, &plan);
    proxy_reconfigure(daemon->proxy);
    state_set_folder(daemon->io.state, config->state_dir);
    tls_runtime_set_threads(daemon->io.tls, config->limits.tls_threads);
    fit_clients_to_descriptors(daemon);
    daemon->next_ca_check = 0;
    task_wake(&daemon->task);
    for (const struct config_warning *warning = config->warnings; warning; warning = warning->next)
        log_at(&daemon->log, LEVEL_WARN, "%s", warning->text);
    return true;
}

/* Whether a reload or an upgrade may begin. */
static bool check_steady(const struct daemon *daemon, struct problem *problem)
{
    if (daemon->stopping || daemon->replaced)
        return fail(problem, daemon->stopping ? "keepwarm is shutting down"
                                              : "a new process has replaced this one");
    return !daemon->successor || fail(problem, "an upgrade is under way; try again when it ends");
}

static void reopen_logs(struct daemon *daemon)
{
    generations_order_older(&daemon->generations, ORDER_REOPEN_LOGS);
    struct problem problem;
    int fd;
    if (!access_file_open(settings(daemon)->access_log, &fd, &problem)) {
        log_error(&daemon->log, "%s; still writing to the old file", problem.text);
        return;
    }
    log_sink_redirect(&daemon->log.access, fd);
    log_info(&daemon->log, "logs reopened");
}

/* Takes over `config`, which is NULL if the problem has refused it already. */
static void end_reload(struct daemon *daemon, struct config *config, struct problem *problem)
{
    bool accepted = config && config_load_credentials(config, settings(daemon), problem) &&
                    adopt(daemon, config, problem);
    config_unref(config);
    if (accepted) {
        log_info(&daemon->log, "reloaded %s", source_name(settings(daemon)));
        generations_order_older(&daemon->generations, ORDER_RELOAD);
    } else if (daemon->replaced) {
        log_error(&daemon->log, "old process %d keeps its settings: %s", getpid(), problem->text);
        reopen_logs(daemon); /* the reload may be part of a rotation */
    } else {
        log_error(&daemon->log, "reload refused, and nothing changed: %s", problem->text);
    }
    admin_note_reload(daemon->admin, accepted);
    /* Whoever asked meanwhile may have changed the file, and needs the next reload's result. */
    if (!daemon->reload_postponed)
        admin_answer_reloads(daemon->admin, accepted ? NULL : problem->text);
    notify_reloaded(&daemon->notifier, accepted);
}

static struct config *read_again(const struct daemon *daemon, struct problem *problem)
{
    struct config_source source = daemon->launch->source;
    source.path = settings(daemon)->path ? settings(daemon)->path : config_default_path();
    return config_check_rereadable(source.path, problem) ? config_read(&source, problem) : NULL;
}

static void start_reload(struct daemon *daemon)
{
    struct problem problem;
    daemon->reload_postponed = daemon->lookup != NULL;
    if (daemon->reload_postponed)
        return;
    notify_reloading(&daemon->notifier);
    struct config *config = read_again(daemon, &problem);
    if (!config || !config_has_accounts(config))
        end_reload(daemon, config, &problem);
    else if (!(daemon->lookup = account_lookup_start(config, &problem)))
        end_reload(daemon, NULL, &problem);
    task_wake(&daemon->task);
}

static void begin_reload(void *context)
{
    struct daemon *daemon = context;
    struct problem problem;
    if (!check_steady(daemon, &problem)) {
        log_error(&daemon->log, "reload refused: %s", problem.text);
        admin_answer_reloads(daemon->admin, problem.text);
        return;
    }
    start_reload(daemon);
}

static void follow_reload(struct daemon *daemon)
{
    if (!account_lookup_poll(daemon->lookup, &daemon->task))
        return;
    struct problem problem;
    struct config *config = account_lookup_finish(daemon->lookup, &problem);
    daemon->lookup = NULL;
    end_reload(daemon, config, &problem);
    if (daemon->reload_postponed)
        start_reload(daemon);
}

static unsigned clients_left(const struct daemon *daemon)
{
    return proxy_counters(daemon->proxy)->clients;
}

/* The listeners must be closed first. */
static void begin_drain(struct daemon *daemon, enum drain drain)
{
    upstreams_stop_warming(daemon->upstreams);
    proxy_drain(daemon->proxy, drain, &daemon->task);
}

/* A replaced process takes new settings too, or a client that they shut out could stay for days. */
static void reload_for_last_clients(struct daemon *daemon)
{
    if (clients_left(daemon) > 0 && !daemon->stopping)
        start_reload(daemon);
}

static bool start_successor(struct daemon *daemon, struct problem *problem)
{
    struct handover sockets = {.channel = -1};
    listeners_offer(&daemon->listeners, &sockets);
    generations_offer(&daemon->generations, &sockets);
    daemon->successor = successor_start(daemon->launch->argv, &sockets, &daemon->task, problem);
    handover_clear(&sockets);
    return daemon->successor != NULL;
}

static bool begin_upgrade(void *context, struct problem *problem)
{
    struct daemon *daemon = context;
    bool begun =
        check_steady(daemon, problem) && successor_check_possible(problem) &&
        (!daemon->lookup || fail(problem, "a reload is under way; try again when it ends")) &&
        config_check_rereadable(settings(daemon)->path, problem) &&
        start_successor(daemon, problem);
    if (begun)
        log_info(&daemon->log, "upgrading: started process %d", successor_pid(daemon->successor));
    else
        log_error(&daemon->log, "upgrade refused: %s", problem->text);
    return begun;
}

static void abandon_upgrade(struct daemon *daemon, const char *reason)
{
    successor_cancel(daemon->successor);
    daemon->successor = NULL;
    log_error(&daemon->log, "upgrade failed, and nothing changed: %s", reason);
    admin_upgrade_failed(daemon->admin, reason);
}

static void complete_upgrade(struct daemon *daemon)
{
    pid_t pid = successor_pid(daemon->successor);
    /* First, as systemd ignores what a process says before it is the main one. */
    notify_replaced(&daemon->notifier, pid);
    generations_order_older(&daemon->generations, ORDER_RELOAD);
    int channel = successor_release(daemon->successor, state_hand_over(daemon->io.state));
    generations_hand_over(&daemon->generations, channel);
    daemon->replaced = true;
    daemon->successor = NULL;
    listeners_hand_over(&daemon->listeners);
    listeners_avoid(&daemon->listeners, settings(daemon));
    admin_upgrade_done(daemon->admin, pid);
    log_info(&daemon->log, "process %d has taken over; this one finishes its requests", pid);
    begin_drain(daemon, DRAIN_FOR_UPGRADE);
    daemon->earliest_exit = daemon->loop.now + ADMIN_GRACE;
    reload_for_last_clients(daemon);
}

static void follow_upgrade(struct daemon *daemon)
{
    struct problem problem;
    enum successor_state state = successor_poll(daemon->successor, &problem);
    if (state == SUCCESSOR_READY) {
        complete_upgrade(daemon);
    } else if (state == SUCCESSOR_FAILED) {
        abandon_upgrade(daemon, problem.text);
        if (daemon->reload_postponed)
            begin_reload(daemon);
    }
}

static void stop(struct daemon *daemon)
{
    if (daemon->stopping)
        return;
    daemon->stopping = true;
    daemon->stop_deadline = daemon->loop.now + settings(daemon)->shutdown_timeout;
    generations_order_older(&daemon->generations, ORDER_STOP);
    if (daemon->successor)
        abandon_upgrade(daemon, "keepwarm was told to stop");
    account_lookup_cancel(daemon->lookup);
    daemon->lookup = NULL;
    log_info(&daemon->log, "draining; a second signal exits at once");
    notify_stopping(&daemon->notifier, settings(daemon)->shutdown_timeout);
    admin_set_draining(daemon->admin);
    listeners_stop_accepting(&daemon->listeners);
    begin_drain(daemon, DRAIN_FOR_STOP);
}

static void end_drain(struct daemon *daemon)
{
    unsigned left = clients_left(daemon);
    if (left > 0)
        log_warn(&daemon->log, "%s: cutting off %u client%s", daemon->exit_cause, left,
                 left > 1 ? "s" : "");
    generations_order_older(&daemon->generations, ORDER_EXIT);
    loop_stop(&daemon->loop);
}

static void obey(struct daemon *daemon, enum signal_request request)
{
    /* The new process may already have read the file, or opened the log. */
    if (daemon->successor && request != SIGNAL_STOP)
        kill(successor_pid(daemon->successor), request == SIGNAL_RELOAD ? SIGHUP : SIGUSR1);
    if (request == SIGNAL_RELOAD && daemon->successor)
        daemon->reload_postponed = true;
    else if (request == SIGNAL_RELOAD)
        begin_reload(daemon);
    else if (request == SIGNAL_REOPEN_LOGS)
        reopen_logs(daemon);
    else if (!daemon->signalled)
        stop(daemon);
    else
        daemon->exit_cause = "second signal";
    daemon->signalled = daemon->signalled || request == SIGNAL_STOP;
}

static void follow_generations(struct daemon *daemon)
{
    generations_forget_ended(&daemon->generations);
    enum order order = generations_next_order(&daemon->generations);
    if (order == ORDER_REOPEN_LOGS)
        reopen_logs(daemon);
    else if (order == ORDER_RELOAD)
        reload_for_last_clients(daemon);
    else if (order == ORDER_STOP)
        stop(daemon);
    else if (order == ORDER_EXIT)
        daemon->exit_cause = "the newest process exits";
}

static void follow_drain(struct daemon *daemon)
{
    struct task *task = &daemon->task;
    bool is_done = proxy_is_drained(daemon->proxy) && daemon->generations.older_count == 0;
    if (daemon->stopping && task_due(task, daemon->stop_deadline))
        daemon->exit_cause = "shutdown_timeout has passed";
    if (daemon->exit_cause || (is_done && task_due(task, daemon->earliest_exit)))
        end_drain(daemon);
}

/* A daemon may run for months with no reload, so it repeats the warning every day. */
static void watch_ca(struct daemon *daemon)
{
    const struct ca *ca = settings(daemon)->ca;
    if (!ca || !task_due(&daemon->task, daemon->next_ca_check))
        return;
    struct problem warning;
    duration_t wait = 24 * HOUR;
    if (ca_expires_soon(ca, &warning))
        log_warn(&daemon->log, "%s", warning.text);
    else
        wait = MIN(wait, (ca_warning_time(ca) - time(NULL)) * SECOND);
    daemon->next_ca_check = daemon->loop.now + wait;
    task_wake_at(&daemon->task, daemon->next_ca_check);
}

static void run(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, task);
    /* One a turn, so that a stream of reloads leaves time for requests. */
    enum signal_request request = signals_next(&daemon->signals);
    if (request != SIGNAL_NONE)
        obey(daemon, request);
    follow_generations(daemon);
    watch_ca(daemon);
    if (daemon->lookup)
        follow_reload(daemon);
    if (daemon->successor)
        follow_upgrade(daemon);
    if (daemon->stopping || daemon->replaced)
        follow_drain(daemon);
}

static bool start(struct daemon *daemon, struct config *config, struct problem *problem)
{
    if (!signals_open(&daemon->signals, &daemon->task, problem))
        return false;
    daemon->upstreams = upstreams_new(&daemon->io, config, problem);
    if (!daemon->upstreams)
        return false;
    daemon->proxy = proxy_new(daemon->upstreams);
    const struct admin_host host = {daemon->upstreams, daemon->proxy, begin_reload, begin_upgrade,
                                    daemon};
    daemon->admin = admin_new(&host);
    listeners_init(&daemon->listeners, &host, daemon->admin, &daemon->launch->handover);
    const char *control = getenv("KEEPWARM_CONTROL");
    if (control && !listeners_open_control(&daemon->listeners, control, problem))
        return false;
    if (!adopt(daemon, config, problem))
        return false;
    state_start(daemon->io.state, daemon->launch->handover.state);
    generations_inherit(&daemon->generations, &daemon->launch->handover);
    kernel_report_gaps(&daemon->log, config);
    log_info(&daemon->log, "keepwarm " KEEPWARM_VERSION " is ready, with %s", source_name(config));
    notifier_start(&daemon->notifier, daemon->upstreams, daemon->proxy);
    return true;
}

/* Undoes as much as start() did. */
static void dismantle(struct daemon *daemon)
{
    notifier_destroy(&daemon->notifier);
    if (daemon->upstreams) {
        listeners_destroy(&daemon->listeners);
        admin_free(daemon->admin);
        proxy_free(daemon->proxy);
        upstreams_free(daemon->upstreams);
    }
    generations_close(&daemon->generations);
    signals_close(&daemon->signals);
    task_cancel(&daemon->task);
}

void daemon_prepare_process(void)
{
    signals_hold();
    descriptors_raise_limit();
    descriptors_fill_standard();
}

bool daemon_run(struct launch *launch, struct config *config, struct problem *problem)
{
    struct daemon daemon = {.launch = launch, .generations.owner = &daemon.task};
    if (!loop_init(&daemon.loop)) {
        config_unref(config);
        fail(problem, "cannot start the event loop: %s", strerror(errno));
        handover_fail(&launch->handover, problem);
        return false;
    }
    log_init(&daemon.log, &daemon.loop);
    daemon.log.level = config->log_level;
    daemon.log.journal = stderr_is_journal();
    io_init(&daemon.io, &daemon.loop, &daemon.log);
    task_init(&daemon.task, &daemon.loop, run);

    bool started = start(&daemon, config, problem);
    config_unref(config);
    if (started) {
        loop_run(&daemon.loop);
        state_stop(daemon.io.state);
        log_info(&daemon.log, "stopped");
    } else {
        handover_fail(&launch->handover, problem);
    }
    dismantle(&daemon);
    io_destroy(&daemon.io);
    log_destroy(&daemon.log);
    loop_destroy(&daemon.loop);
    return started;
}
