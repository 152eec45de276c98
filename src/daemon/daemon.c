#include "daemon/daemon.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/access_file.h"
#include "daemon/descriptors.h"
#include "daemon/listeners.h"
#include "daemon/notifier.h"
#include "daemon/signals.h"

struct daemon {
    struct config_source source;
    struct loop loop;
    struct log log;
    struct io io;
    struct upstreams *upstreams; /* holds the config in force */
    struct proxy *proxy;
    struct admin *admin;
    struct listeners listeners;
    struct signals signals;
    struct notifier notifier;

    struct task task;
    unsigned announced_client_cap;
    bool draining;
    mono_t drain_deadline;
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
    unsigned cap = descriptors_for_clients(limit, sockets, limits->max_total);
    if (cap >= limits->max_clients)
        cap = UNLIMITED;
    proxy_cap_clients(daemon->proxy, cap);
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
    struct listener_set plan;
    if (!listeners_plan(&daemon->listeners, config, &plan, problem)) {
        access_file_close(access_fd);
        return false;
    }
    daemon->log.level = config->log_level;
    log_sink_redirect(&daemon->log.access, access_fd);
    if (config != settings(daemon))
        upstreams_configure(daemon->upstreams, config);
    listeners_apply(&daemon->listeners, config, &plan);
    proxy_reconfigure(daemon->proxy);
    fit_clients_to_descriptors(daemon);
    for (const struct config_warning *warning = config->warnings; warning; warning = warning->next)
        log_warn(&daemon->log, "%s", warning->text);
    return true;
}

static bool load_and_adopt(struct daemon *daemon, struct problem *problem)
{
    struct config_source source = daemon->source;
    source.previous = settings(daemon);
    if (!source.path)
        source.path = config_default_path();
    struct config *config = config_load(&source, problem);
    bool adopted = config && adopt(daemon, config, problem);
    config_unref(config);
    if (adopted)
        daemon->source.path = source.path;
    return adopted;
}

static bool reload(void *context, struct problem *problem)
{
    struct daemon *daemon = context;
    if (daemon->draining) {
        log_warn(&daemon->log, "reload refused: keepwarm is shutting down");
        return fail(problem, "keepwarm is shutting down");
    }
    notify_reloading(&daemon->notifier);
    bool accepted = load_and_adopt(daemon, problem);
    if (accepted)
        log_info(&daemon->log, "reloaded %s", source_name(settings(daemon)));
    else
        log_error(&daemon->log, "reload refused, and nothing changed: %s", problem->text);
    admin_note_reload(daemon->admin, accepted);
    notify_reloaded(&daemon->notifier, accepted);
    return accepted;
}

static void reopen_logs(struct daemon *daemon)
{
    struct problem problem;
    int fd;
    if (!access_file_open(settings(daemon)->access_log, &fd, &problem)) {
        log_error(&daemon->log, "%s; still writing to the old file", problem.text);
        return;
    }
    log_sink_redirect(&daemon->log.access, fd);
    log_info(&daemon->log, "logs reopened");
}

static unsigned clients_left(const struct daemon *daemon)
{
    return proxy_counters(daemon->proxy)->clients;
}

static void begin_drain(struct daemon *daemon)
{
    daemon->draining = true;
    daemon->drain_deadline = daemon->loop.now + settings(daemon)->shutdown_timeout;
    notify_stopping(&daemon->notifier, settings(daemon)->shutdown_timeout);
    admin_set_draining(daemon->admin);
    upstreams_stop_warming(daemon->upstreams);
    listeners_stop_accepting(&daemon->listeners);
    log_info(&daemon->log, "draining; a second signal exits at once");
    proxy_drain(daemon->proxy, &daemon->task);
}

static void end_drain(struct daemon *daemon, const char *cause)
{
    unsigned left = clients_left(daemon);
    if (left > 0)
        log_warn(&daemon->log, "%s: cutting off %u client%s", cause, left, left > 1 ? "s" : "");
    loop_stop(&daemon->loop);
}

static void obey(struct daemon *daemon, enum signal_request request)
{
    if (request == SIGNAL_RELOAD)
        reload(daemon, &(struct problem){0});
    else if (request == SIGNAL_REOPEN_LOGS)
        reopen_logs(daemon);
    else if (!daemon->draining)
        begin_drain(daemon);
    else
        end_drain(daemon, "second signal");
}

static void run(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, task);
    /* One a turn, so that a stream of reloads leaves time for requests. */
    enum signal_request request = signals_next(&daemon->signals);
    if (request != SIGNAL_NONE)
        obey(daemon, request);
    if (daemon->draining && (clients_left(daemon) == 0 || task_due(task, daemon->drain_deadline)))
        end_drain(daemon, "shutdown_timeout has passed");
}

static bool start(struct daemon *daemon, struct config *config, struct problem *problem)
{
    if (!signals_open(&daemon->signals, &daemon->task, problem))
        return false;
    daemon->upstreams = upstreams_new(&daemon->io, config, problem);
    if (!daemon->upstreams)
        return false;
    daemon->proxy = proxy_new(daemon->upstreams);
    const struct admin_host host = {daemon->upstreams, daemon->proxy, reload, daemon};
    daemon->admin = admin_new(&host);
    listeners_init(&daemon->listeners, &host, daemon->admin);
    const char *control = getenv("KEEPWARM_CONTROL");
    if (control && !listeners_open_control(&daemon->listeners, control, problem))
        return false;
    if (!adopt(daemon, config, problem))
        return false;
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
    signals_close(&daemon->signals);
    task_cancel(&daemon->task);
}

void daemon_prepare_process(void)
{
    signals_hold();
    descriptors_raise_limit();
    descriptors_fill_standard();
}

bool daemon_run(const struct config_source *source, struct config *config, struct problem *problem)
{
    struct daemon daemon = {.source = *source};
    if (!loop_init(&daemon.loop)) {
        config_unref(config);
        return fail(problem, "cannot start the event loop: %s", strerror(errno));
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
        log_info(&daemon.log, "stopped");
    }
    dismantle(&daemon);
    io_destroy(&daemon.io);
    log_destroy(&daemon.log);
    loop_destroy(&daemon.loop);
    return started;
}
