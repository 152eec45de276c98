#include "capture/monitor.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/heartbeat.h"
#include "peer/socket_table.h"

#define RETRY_INTERVAL (100 * MILLISECOND)
#define REPAIR_INTERVAL (2 * SECOND)

static const struct capture_settings *settings(const struct monitor *monitor)
{
    return &monitor->config->capture;
}

static void report(struct monitor *monitor, const char *state, const char *detail)
{
    char status[sizeof(monitor->status)];
    (void)snprintf(status, sizeof(status), "%s%.200s", state, detail);
    if (strcmp(status, monitor->status) != 0)
        log_at(monitor->log, monitor->redirecting ? LEVEL_INFO : LEVEL_WARN, "%s", status);
    memcpy(monitor->status, status, sizeof(status));
}

static bool pause_because(struct monitor *monitor, const char *cause, struct problem *problem)
{
    if (monitor->redirecting && !redirect_pause(monitor->nftables, problem))
        return false;
    monitor->redirecting = false;
    report(monitor, "paused, so apps go direct: ", cause);
    return true;
}

/* The close comes second, as the daemon takes it to mean that nothing more is redirected. */
static bool disconnect(struct monitor *monitor, const char *cause, struct problem *problem)
{
    bool paused = pause_because(monitor, cause, problem);
    stream_close(&monitor->daemon);
    monitor->retry_at = task_now(monitor->owner) + RETRY_INTERVAL;
    task_wake_at(monitor->owner, monitor->retry_at);
    return paused;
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
    if (!redirect_configure(monitor->nftables, wanted, daemon_user, problem))
        return false;
    monitor->daemon_user = daemon_user;
    return true;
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
};

/* False, with the cause, unless there are some, and all are the daemon's. */
static bool find_listeners(const struct monitor *monitor, struct listeners *found,
                           struct problem *cause)
{
    const struct listen_list *wanted = &settings(monitor)->listen;
    *found = (struct listeners){0};
    for (size_t i = 0; i < wanted->count; i++) {
        struct socket_entry entry;
        if (!socket_table_find_listener(monitor->socket_table, &wanted->addresses[i].ip, &entry))
            continue;
        if (found->count == 0)
            found->user = expected_user(monitor, entry.uid);
        if (entry.uid != found->user)
            return fail(cause, "port %u belongs to user %u, who is not the daemon's user (--user)",
                        settings(monitor)->port, entry.uid);
        found->addresses[found->count++] = &wanted->addresses[i].ip;
    }
    return found->count > 0 ||
           fail(cause, "no daemon is on capture.port, or the kernel lacks CONFIG_INET_TCP_DIAG");
}

static bool on_beat(struct monitor *monitor, struct problem *problem)
{
    struct listeners listeners;
    struct problem cause;
    if (!find_listeners(monitor, &listeners, &cause))
        return disconnect(monitor, cause.text, problem);
    if (listeners.user != monitor->daemon_user &&
        !apply(monitor, settings(monitor), listeners.user, problem))
        return false;

    bool renewed = false;
    for (size_t i = 0; i < listeners.count; i++)
        renewed |= redirect_renew(listeners.addresses[i]);
    if (!renewed)
        return pause_because(monitor, "a firewall rule hides loopback traffic from NAT", problem);
    monitor->redirecting = true;
    report(monitor, "capturing", "");
    return true;
}

/* The outcome shows in the first read. */
static void dial(struct monitor *monitor)
{
    const union address *daemon = &settings(monitor)->listen.addresses[0].ip;
    union address own;
    address_parse(&own, MONITOR_IP, 0);
    monitor->has_heard = false;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    stream_open(&monitor->daemon, fd, monitor->owner);
    if (bind(fd, &own.any, address_size(&own)) != 0 ||
        (connect(fd, &daemon->any, address_size(daemon)) != 0 && errno != EINPROGRESS))
        stream_close(&monitor->daemon);
    if (!monitor->redirecting)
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
    if (len != IO_AGAIN && monitor->redirecting && (monitor->has_heard || latest)) {
        /* After a reload or an upgrade the listeners are still there, and capture goes on. */
        stream_close(&monitor->daemon);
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
    if (settings(monitor)->listen.count == 0)
        return disconnect(monitor, "the file names nobody to capture", problem);
    if (monitor->redirecting && task_now(monitor->owner) >= monitor->repair_at) {
        monitor->repair_at = task_now(monitor->owner) + REPAIR_INTERVAL;
        if (!redirect_repair(monitor->nftables, problem))
            return false;
    }
    if (monitor->daemon.fd < 0) {
        if (!task_due(monitor->owner, monitor->retry_at))
            return true;
        dial(monitor);
        /* The daemon may have died, and a stranger have taken its port, since the last beat. */
        struct problem cause;
        if (monitor->redirecting && monitor->daemon.fd >= 0 &&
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
                                .nftables = redirect_open(problem),
                                .socket_table = socket_table_open(),
                                .user_name = user_name,
                                .daemon_user = user_name ? user_id_of(user_name) : NO_ACCOUNT,
                                .daemon.fd = -1};
    return monitor->nftables && monitor_configure(monitor, config, problem);
}

void monitor_stop(struct monitor *monitor)
{
    redirect_close(monitor->nftables);
    close(monitor->socket_table);
    stream_close(&monitor->daemon);
    config_unref(monitor->config);
}
