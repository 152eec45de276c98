#include "capture/heartbeat.h"

void heartbeat_init(struct heartbeat *heartbeat, struct task *owner)
{
    *heartbeat = (struct heartbeat){.owner = owner};
    for (size_t i = 0; i < COUNT_OF(heartbeat->monitors); i++)
        heartbeat->monitors[i].fd = -1;
}

void heartbeat_hang_up(struct heartbeat *heartbeat)
{
    for (size_t i = 0; i < COUNT_OF(heartbeat->monitors); i++)
        stream_close(&heartbeat->monitors[i]);
}

bool is_monitor_address(const union address *peer)
{
    union address monitor;
    return address_parse(&monitor, MONITOR_IP, 0) && address_same_ip(peer, &monitor);
}

void heartbeat_add(struct heartbeat *heartbeat, int fd)
{
    struct stream *monitor =
        &heartbeat->monitors[heartbeat->next_place++ % COUNT_OF(heartbeat->monitors)];
    stream_close(monitor);
    stream_open(monitor, fd, heartbeat->owner);
    heartbeat->due = 0;
    task_wake(heartbeat->owner);
}

bool heartbeat_step(struct heartbeat *heartbeat, bool ready)
{
    mono_t now = task_now(heartbeat->owner);
    bool beats = now >= heartbeat->due || ready != heartbeat->ready;
    if (beats)
        heartbeat->due = now + BEAT_INTERVAL;
    heartbeat->ready = ready;

    bool connected = false;
    for (size_t i = 0; i < COUNT_OF(heartbeat->monitors); i++) {
        struct stream *monitor = &heartbeat->monitors[i];
        /* A monitor sends nothing but its close. */
        if (monitor->fd >= 0 && stream_read(monitor, &(char){0}, 1) != IO_AGAIN)
            stream_close(monitor);
        if (monitor->fd >= 0 && beats)
            stream_write(monitor, (struct slice){&(char){ready ? BEAT_READY : BEAT_PAUSE}, 1});
        connected |= monitor->fd >= 0;
    }
    if (connected)
        task_wake_at(heartbeat->owner, heartbeat->due);
    return connected;
}
