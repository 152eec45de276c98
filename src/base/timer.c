#include "base/timer.h"

#include <stdlib.h>

#include "base/memory.h"

static void place(struct timers *timers, struct timer *timer, size_t position)
{
    timers->heap[position] = timer;
    timer->position = position;
}

/* Moves the timer from the hole at `position` up or down to where it belongs. */
static void settle(struct timers *timers, struct timer *timer, size_t position)
{
    for (; position > 1 && timer->at < timers->heap[position / 2]->at; position /= 2)
        place(timers, timers->heap[position / 2], position);
    for (size_t child; (child = position * 2) <= timers->len; position = child) {
        if (child < timers->len && timers->heap[child + 1]->at < timers->heap[child]->at)
            child++;
        if (timer->at <= timers->heap[child]->at)
            break;
        place(timers, timers->heap[child], position);
    }
    place(timers, timer, position);
}

/* Out of line, since most calls of timer_set_by() change nothing. */
__attribute__((noinline)) static void bring_forward(struct timers *timers, struct timer *timer,
                                                    mono_t at)
{
    if (!timer->position) {
        if (timers->len + 1 >= timers->capacity) {
            timers->capacity = MAX(64, timers->capacity * 2);
            timers->heap = xrealloc(timers->heap, timers->capacity * sizeof(struct timer *));
        }
        timer->position = ++timers->len;
    }
    timer->at = at;
    settle(timers, timer, timer->position);
}

void timer_set_by(struct timers *timers, struct timer *timer, mono_t at)
{
    if (at < NEVER && (!timer->position || at < timer->at))
        bring_forward(timers, timer, at);
}

void timer_cancel(struct timers *timers, struct timer *timer)
{
    if (!timer->position)
        return;
    struct timer *last = timers->heap[timers->len--];
    if (last != timer)
        settle(timers, last, timer->position);
    timer->position = 0;
}

struct timer *timers_pop_due(struct timers *timers, mono_t now)
{
    if (timers->len == 0 || timers_earliest(timers) > now)
        return NULL;
    struct timer *due = timers->heap[1];
    timer_cancel(timers, due);
    return due;
}

void timers_clear(struct timers *timers)
{
    free(timers->heap);
    *timers = (struct timers){0};
}
