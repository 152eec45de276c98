#include "daemon/generations.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

static void on_readable(evutil_socket_t fd, short what, void *owner)
{
    (void)fd, (void)what;
    task_wake(owner);
}

static struct event *channel_open(int fd, struct task *owner)
{
    struct event *channel =
        must_exist(event_new(owner->loop->events, fd, EV_READ | EV_PERSIST, on_readable, owner));
    event_add(channel, NULL);
    return channel;
}

static void channel_close(struct event *channel)
{
    int fd = event_get_fd(channel);
    event_free(channel);
    close(fd);
}

/* False at its end. */
static bool channel_read(const struct event *channel, unsigned char *byte)
{
    *byte = ORDER_NONE;
    ssize_t len = recv(event_get_fd(channel), byte, 1, MSG_DONTWAIT);
    return len > 0 || (len < 0 && errno == EAGAIN);
}

void generations_inherit(struct generations *generations, struct handover *handover)
{
    generations->older = xcalloc(handover->older_count + 1, sizeof(struct event *));
    for (size_t i = 0; i < handover->older_count; i++)
        generations->older[i] = channel_open(handover->older[i], generations->owner);
    generations->older_count = handover->older_count;
    handover->older_count = 0;
}

void generations_close(struct generations *generations)
{
    for (size_t i = 0; i < generations->older_count; i++)
        channel_close(generations->older[i]);
    free(generations->older);
    if (generations->newest)
        channel_close(generations->newest);
    *generations = (struct generations){.owner = generations->owner};
}

void generations_order_older(const struct generations *generations, enum order order)
{
    unsigned char byte = (unsigned char)order;
    for (size_t i = 0; i < generations->older_count; i++)
        (void)send(event_get_fd(generations->older[i]), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void generations_forget_ended(struct generations *generations)
{
    size_t kept = 0;
    for (size_t i = 0; i < generations->older_count; i++) {
        if (channel_read(generations->older[i], &(unsigned char){0}))
            generations->older[kept++] = generations->older[i];
        else
            channel_close(generations->older[i]);
    }
    generations->older_count = kept;
}

void generations_offer(const struct generations *generations, struct handover *handover)
{
    for (size_t i = 0; i < generations->older_count; i++)
        handover_add_older(handover, event_get_fd(generations->older[i]));
}

void generations_hand_over(struct generations *generations, int channel)
{
    generations_close(generations);
    generations->newest = channel_open(channel, generations->owner);
}

enum order generations_next_order(struct generations *generations)
{
    unsigned char byte = ORDER_NONE;
    if (!generations->newest || channel_read(generations->newest, &byte))
        return byte <= ORDER_EXIT ? (enum order)byte : ORDER_NONE;
    channel_close(generations->newest);
    generations->newest = NULL;
    return ORDER_STOP;
}
