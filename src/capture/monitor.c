#include "capture/monitor.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/firewall.h"
#include "capture/routing.h"
#include "capture/transparent.h"
#include "peer/socket_table.h"

#define RETRY_INTERVAL (100 * MILLISECOND)
#define REPAIR_INTERVAL (2 * SECOND)

static const struct capture_settings *settings(const struct monitor *monitor)
{
    return &monitor->config->capture;
}

/* An empty reason means that it captures. */
static void set_state(struct monitor *monitor, const char *pause_reason)
{
    struct capture_state state = {.tells_users_apart = monitor->state.tells_users_apart};
    (void)snprintf(state.pause_reason, sizeof(state.pause_reason), "%.250s", pause_reason);
    if (monitor->status[0] && strcmp(state.pause_reason, monitor->state.pause_reason) == 0)
        return;
    monitor->state = state;
    monitor->capturing = !pause_reason[0];
    (void)snprintf(
        monitor->status, sizeof(monitor->status), "%s%s",
        monitor->capturing ? "capturing" : "paused, so apps go direct: ", state.pause_reason);
    log_at(monitor->log, monitor->capturing ? LEVEL_INFO : LEVEL_WARN, "%s", monitor->status);
}

static bool pause_because(struct monitor *monitor, const char *cause, struct problem *problem)
{
    if (monitor->capturing && !ruleset_pause(&monitor->ruleset, problem))
        return false;
    set_state(monitor, cause);
    return true;
}

static void answer(struct monitor *monitor)
{
    if (monitor->daemon.fd >= 0)
        stream_write(&monitor->daemon,
                     (struct slice){(const char *)&monitor->state, sizeof(monitor->state)});
}

static void close_inbox(struct monitor *monitor)
{
    if (monitor->inbox >= 0)
        close(monitor->inbox);
    monitor->inbox = -1;
}

static void hang_up(struct monitor *monitor)
{
    stream_close(&monitor->daemon);
    close_inbox(monitor);
}

/* The close comes last, as the daemon takes it to mean that nothing more is captured. */
static bool disconnect(struct monitor *monitor, const char *cause, struct problem *problem)
{
    bool paused = pause_because(monitor, cause, problem);
    answer(monitor);
    hang_up(monitor);
    monitor->retry_at = task_now(monitor->owner) + RETRY_INTERVAL;
    task_wake_at(monitor->owner, monitor->retry_at);
    return paused;
}

static bool repair(struct monitor *monitor, struct problem *problem)
{
    monitor->repair_at = task_now(monitor->owner) + REPAIR_INTERVAL;
    /* A host may have no IPv6. Without the route, those connections go direct. */
    routing_install(AF_INET6, &(struct problem){0});
    return routing_install(AF_INET, problem) &&
           ruleset_repair(&monitor->ruleset, monitor->daemon_user, problem);
}

static bool apply(struct monitor *monitor, const struct capture_settings *wanted, uid_t daemon_user,
                  struct problem *problem)
{
    const struct account *own = account_list_find(&wanted->users, daemon_user);
    if (own && daemon_user != NO_ACCOUNT)
        return fail(problem,
                    "capture.users names %s, the daemon's own user, whose connections would come "
                    "back to it; run the daemon as another user",
                    own->name);
    if (!ruleset_configure(&monitor->ruleset, wanted, daemon_user, problem))
        return false;
    monitor->daemon_user = daemon_user;
    return repair(monitor, problem);
}

/* A name is looked up again after a mismatch, as systemd may make the user only with the service.
 */
static uid_t expected_user(const struct monitor *monitor, uid_t listening)
{
    if (listening == monitor->daemon_user)
        return listening;
    if (monitor->user_name)
        return user_id_of(monitor->user_name);
    return monitor->daemon_user == NO_ACCOUNT ? listening : monitor->daemon_user;
}

struct listeners {
    const union address *addresses[CAPTURE_LISTENERS];
    size_t count;
    uid_t user;
    bool transparent; /* all of them */
};

/* False, with the cause, unless there are some, and all are the daemon's. */
static bool find_listeners(const struct monitor *monitor, struct listeners *found,
                           struct problem *cause)
{
    const struct listen_list *wanted = &settings(monitor)->listen;
    *found = (struct listeners){.transparent = true};
    for (size_t i = 0; i < wanted->count; i++) {
        struct socket_entry entry;
        if (!socket_table_find_listener(monitor->socket_table, &wanted->addresses[i].ip, &entry))
            continue;
        if (found->count == 0)
            found->user = expected_user(monitor, entry.uid);
        if (entry.uid != found->user)
            return fail(cause, "port %u belongs to user %u, who is not the daemon's user (--user)",
                        settings(monitor)->port, entry.uid);
        found->transparent &= entry.transparent;
        found->addresses[found->count++] = &wanted->addresses[i].ip;
    }
    return found->count > 0 ||
           fail(cause, "no daemon is on capture.port, or the kernel lacks CONFIG_INET_TCP_DIAG");
}

/* The daemon has lent its listeners by the time of its first beat. */
static bool prepare_listeners(struct monitor *monitor, struct listeners *found,
                              struct problem *cause)
{
    if (monitor->inbox >= 0 && find_listeners(monitor, found, cause))
        transparent_serve_inbox(monitor->inbox, found->user, settings(monitor)->port);
    close_inbox(monitor);
    return find_listeners(monitor, found, cause) &&
           (found->transparent ||
            fail(cause, "the daemon has not lent its listeners; if it is older, upgrade it"));
}

static bool renew(struct monitor *monitor, const struct listeners *listeners,
                  struct problem *problem)
{
    struct obstacle *obstacle = &monitor->obstacle;
    bool was_clear = !obstacle->cause;
    if (obstacle_check(obstacle, task_now(monitor->owner))) {
        bool paused = pause_because(monitor, obstacle->cause, problem);
        if (was_clear)
            obstacle_hold(obstacle, task_now(monitor->owner));
        return paused;
    }
    bool renewed = false;
    for (size_t i = 0; i < listeners->count; i++)
        renewed |= ruleset_renew(listeners->addresses[i]);
    if (!renewed)
        return pause_because(monitor, "a firewall rule hides loopback from connection tracking",
                             problem);
    set_state(monitor, "");
    return true;
}

static bool follow_firewall(struct monitor *monitor, struct problem *problem)
{
    uint32_t generation = firewall_generation();
    if (generation == monitor->generation)
        return true;
    monitor->generation = generation;
    bool tells_users_apart = firewall_tells_users_apart();
    if (tells_users_apart == monitor->state.tells_users_apart)
        return true;
    monitor->state.tells_users_apart = (char)tells_users_apart;
    return ruleset_avoid_unreachable(&monitor->ruleset, tells_users_apart, problem);
}

static bool on_beat(struct monitor *monitor, struct problem *problem)
{
    struct listeners listeners;
    struct problem cause;
    if (!prepare_listeners(monitor, &listeners, &cause))
        return disconnect(monitor, cause.text, problem);
    if ((listeners.user != monitor->daemon_user &&
         !apply(monitor, settings(monitor), listeners.user, problem)) ||
        !follow_firewall(monitor, problem) || !renew(monitor, &listeners, problem))
        return false;
    answer(monitor);
    return true;
}

/* The outcome shows in the first read. */
static void dial(struct monitor *monitor)
{
    const union address *daemon = &settings(monitor)->listen.addresses[0].ip;
    union address own;
    address_parse(&own, MONITOR_IP, 0);
    monitor->has_heard = false;
    obstacle_forget(&monitor->obstacle);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    stream_open(&monitor->daemon, fd, monitor->owner);
    if (transparent_set(fd) && bind(fd, &own.any, address_size(&own)) == 0)
        monitor->inbox = transparent_open_inbox(fd);
    if (monitor->inbox < 0 ||
        (connect(fd, &daemon->any, address_size(daemon)) != 0 && errno != EINPROGRESS))
        hang_up(monitor);
    if (!monitor->capturing)
        monitor->silent_at = task_now(monitor->owner) + BEAT_LIFETIME;
}

static bool listen_to_daemon(struct monitor *monitor, struct problem *problem)
{
    /* Only the latest counts: this process may have been stopped while others piled up. */
    char beats[256], latest = '\0';
    ssize_t len = IO_ERROR;
    for (unsigned reads = 0; monitor->daemon.fd >= 0 && reads < 64; reads++) {
        len = stream_read(&monitor->daemon, beats, sizeof(beats));
        if (len <= 0)
            break;
        latest = beats[len - 1];
    }
    if (latest == BEAT_PAUSE)
        return disconnect(monitor, "the daemon is stopping, or has no room for clients", problem);
    if (len != IO_AGAIN && monitor->capturing && (monitor->has_heard || latest)) {
        /* After a reload or an upgrade the listeners are still there, and capture goes on. */
        hang_up(monitor);
        task_wake(monitor->owner);
        return true;
    }
    if (len != IO_AGAIN || (latest && latest != BEAT_READY))
        return disconnect(monitor, "no daemon is on capture.port; start or reload it", problem);
    if (latest) {
        monitor->has_heard = true;
        monitor->silent_at = task_now(monitor->owner) + BEAT_LIFETIME;
        if (!on_beat(monitor, problem))
            return false;
    }
    return !task_due(monitor->owner, monitor->silent_at) ||
           pause_because(monitor, "the daemon does not answer", problem);
}

bool monitor_step(struct monitor *monitor, struct problem *problem)
{
    if (task_due(monitor->owner, monitor->repair_at) && !repair(monitor, problem))
        return false;
    if (settings(monitor)->listen.count == 0)
        return disconnect(monitor, "the file names nobody to capture", problem);
    if (monitor->daemon.fd < 0) {
        if (!task_due(monitor->owner, monitor->retry_at))
            return true;
        dial(monitor);
        /* The daemon may have died, and a stranger have taken its port, since the last beat. */
        struct problem cause;
        if (monitor->capturing && monitor->daemon.fd >= 0 &&
            !find_listeners(monitor, &(struct listeners){0}, &cause))
            return disconnect(monitor, cause.text, problem);
    }
    return listen_to_daemon(monitor, problem);
}

bool monitor_configure(struct monitor *monitor, struct config *config, struct problem *problem)
{
    bool moves = monitor->config && (config->capture.port != settings(monitor)->port ||
                                     config->capture.listen.count == 0);
    if ((moves && !disconnect(monitor, "capture's settings have changed", problem)) ||
        !apply(monitor, &config->capture, monitor->daemon_user, problem))
        return false;
    config_unref(monitor->config);
    monitor->config = config_ref(config);
    task_wake(monitor->owner);
    return true;
}

bool monitor_start(struct monitor *monitor, struct task *owner, struct log *log,
                   const char *user_name, struct config *config, struct problem *problem)
{
    *monitor = (struct monitor){.owner = owner,
                                .log = log,
                                .socket_table = socket_table_open(),
                                .user_name = user_name,
                                .daemon_user = user_name ? user_id_of(user_name) : NO_ACCOUNT,
                                .daemon.fd = -1,
                                .inbox = -1};
    return ruleset_open(&monitor->ruleset, problem) && monitor_configure(monitor, config, problem);
}

void monitor_stop(struct monitor *monitor)
{
    ruleset_close(&monitor->ruleset);
    close(monitor->socket_table);
    hang_up(monitor);
    config_unref(monitor->config);
}
