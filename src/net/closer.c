#include "net/closer.h"

#include <unistd.h>

#define LONGEST_DELAY (50 * MILLISECOND)

static void close_oldest(struct closer *closer)
{
    close(closer->fds[closer->first]);
    closer->first = (closer->first + 1) % CLOSER_SLOTS;
    closer->count--;
}

bool closer_shed(struct closer *closer)
{
    bool had_any = closer->count > 0;
    while (closer->count > 0)
        close_oldest(closer);
    task_cancel(&closer->task);
    return had_any;
}

static void run(struct task *task)
{
    closer_shed(CONTAINER_OF(task, struct closer, task));
}

void closer_init(struct closer *closer, struct loop *loop)
{
    *closer = (struct closer){0};
    task_init(&closer->task, loop, run);
}

void closer_add(struct closer *closer, int fd)
{
    if (closer->count == CLOSER_SLOTS)
        close_oldest(closer);
    closer->fds[(closer->first + closer->count++) % CLOSER_SLOTS] = fd;
    task_wake_at(&closer->task, task_now(&closer->task) + LONGEST_DELAY);
}
