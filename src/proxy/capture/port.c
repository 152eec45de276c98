#include "proxy/capture/port.h"

#include <unistd.h>

#include "capture/heartbeat.h"
#include "capture/transparent.h"
#include "peer/socket_table.h"
#include "proxy/capture/status.h"

/* For packets that passed the firewall just before capture ended. */
#define LAST_ARRIVALS (25 * MILLISECOND)

struct capture_port {
    struct task task;
    struct proxy_listener *listener;
    struct heartbeat heartbeat;
    bool monitored;
    bool withdrawing, may_close;
    mono_t close_at, lapses_at;
};

static bool is_sibling(const struct capture_port *port, const struct proxy_listener *other)
{
    return other->capture &&
           address_port(&other->address) == address_port(&port->listener->address);
}

/* The monitor connects over IPv4, and speaks for both families. */
static bool is_monitored(const struct capture_port *port)
{
    const struct proxy_listener *other;
    LIST_FOREACH (other, &port->listener->proxy->listeners, link) {
        if (is_sibling(port, other) && other->capture->monitored)
            return true;
    }
    return false;
}

static void run(struct task *task)
{
    struct capture_port *port = CONTAINER_OF(task, struct capture_port, task);
    const struct proxy *proxy = port->listener->proxy;
    bool has_room = !proxy->paused && proxy->counters.clients < proxy_max_clients(proxy);
    port->monitored = heartbeat_step(&port->heartbeat, has_room && !port->withdrawing);
    if (port->monitored && port->heartbeat.answer_expires)
        proxy->io->firewall_tells_users_apart = port->heartbeat.answer.tells_users_apart;
    if (!port->withdrawing)
        return;
    if (is_monitored(port)) {
        port->close_at = MIN(task_now(task) + LAST_ARRIVALS, port->lapses_at);
        task_wake_at(task, task_now(task) + LAST_ARRIVALS / 5);
    }
    port->may_close = task_due(task, port->close_at);
    if (port->may_close)
        task_wake(&port->listener->task);
}

struct capture_port *capture_port_new(struct proxy_listener *listener)
{
    struct capture_port *port = xmalloc(sizeof(*port));
    *port = (struct capture_port){.listener = listener};
    task_init(&port->task, listener->proxy->io->loop, run);
    heartbeat_init(&port->heartbeat, &port->task);
    return port;
}

void capture_port_free(struct capture_port *port)
{
    if (!port)
        return;
    heartbeat_hang_up(&port->heartbeat);
    task_cancel(&port->task);
    free(port);
}

bool capture_port_take_monitor(struct capture_port *port, int fd, const union address *peer)
{
    if (!is_monitor_address(peer))
        return false;
    /* Anybody can connect from that address, and whoever has a listener can take its clients. */
    const struct proxy *proxy = port->listener->proxy;
    struct socket_entry monitor;
    if (!socket_table_find(proxy->socket_table, peer, &port->listener->address, &monitor) ||
        !monitor.held || !monitor.transparent) {
        close(fd);
        return true;
    }
    const struct proxy_listener *each;
    LIST_FOREACH (each, &proxy->listeners, link) {
        if (is_sibling(port, each))
            transparent_lend(each->fd, peer, monitor.uid);
    }
    heartbeat_add(&port->heartbeat, fd);
    return true;
}

struct capture_status capture_status(const struct proxy *proxy)
{
    const struct proxy_listener *each;
    LIST_FOREACH (each, &proxy->listeners, link) {
        const struct capture_port *port = each->capture;
        if (port && !port->withdrawing && each->address.any.sa_family == AF_INET)
            return (struct capture_status){true, heartbeat_pause_reason(&port->heartbeat),
                                           port->heartbeat.last_captured};
    }
    return (struct capture_status){0};
}

void capture_port_reconfigure(struct capture_port *port)
{
    /* One that withdraws must first hear that capture has ended. */
    if (port && !port->withdrawing)
        heartbeat_hang_up(&port->heartbeat);
}

void capture_port_withdraw(struct capture_port *port)
{
    mono_t now = task_now(&port->task);
    port->withdrawing = true;
    port->close_at = now + LAST_ARRIVALS;
    /* A monitor that hangs renews nothing. */
    port->lapses_at = now + BEAT_LIFETIME + BEAT_INTERVAL;
    task_wake(&port->task);
}

bool capture_port_may_close(const struct capture_port *port)
{
    return port->may_close;
}
