#include "capture/heartbeat.h"

void heartbeat_init(struct heartbeat *heartbeat, struct task *owner)
{
    *heartbeat = (struct heartbeat){.owner = owner, .last_captured = task_now(owner)};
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

static void read_answers(struct heartbeat *heartbeat, struct stream *monitor)
{
    struct capture_state answer;
    ssize_t len;
    while ((len = stream_read(monitor, (char *)&answer, sizeof(answer))) == sizeof(answer)) {
        answer.pause_reason[sizeof(answer.pause_reason) - 1] = '\0';
        heartbeat->answer = answer;
        heartbeat->answer_expires = task_now(heartbeat->owner) + BEAT_LIFETIME;
        if (!answer.pause_reason[0])
            heartbeat->last_captured = task_now(heartbeat->owner);
    }
    if (len == IO_AGAIN)
        return;
    stream_close(monitor);
    /* One that is alive pauses, and says why, before it closes. */
    if (!heartbeat->answer.pause_reason[0])
        heartbeat->answer_expires = 0;
}

const char *heartbeat_pause_reason(const struct heartbeat *heartbeat)
{
    if (task_now(heartbeat->owner) >= heartbeat->answer_expires)
        return "keepwarm capture does not answer; start or restart keepwarm-capture.service";
    return heartbeat->answer.pause_reason[0] ? heartbeat->answer.pause_reason : NULL;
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
        if (monitor->fd >= 0)
            read_answers(heartbeat, monitor);
        if (monitor->fd >= 0 && beats)
            stream_write(monitor, (struct slice){&(char){ready ? BEAT_READY : BEAT_PAUSE}, 1});
        connected |= monitor->fd >= 0;
    }
    if (connected)
        task_wake_at(heartbeat->owner, heartbeat->due);
    return connected;
}
