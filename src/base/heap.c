#include "base/heap.h"

#include <stdlib.h>

#include "base/memory.h"

static void place(struct heap *heap, struct alarm *alarm, size_t position)
{
    heap->alarms[position] = alarm;
    alarm->position = position;
}

/* Moves the alarm from the hole at `position` up or down to where it belongs. */
static void settle(struct heap *heap, struct alarm *alarm, size_t position)
{
    for (; position > 1 && alarm->at < heap->alarms[position / 2]->at; position /= 2)
        place(heap, heap->alarms[position / 2], position);
    for (size_t child; (child = position * 2) <= heap->len; position = child) {
        if (child < heap->len && heap->alarms[child + 1]->at < heap->alarms[child]->at)
            child++;
        if (alarm->at <= heap->alarms[child]->at)
            break;
        place(heap, heap->alarms[child], position);
    }
    place(heap, alarm, position);
}

void heap_ring_by(struct heap *heap, struct alarm *alarm, mono_t at)
{
    if (at >= NEVER || (alarm->position && alarm->at <= at))
        return;
    if (!alarm->position) {
        if (heap->len + 1 >= heap->capacity) {
            heap->capacity = MAX(64, heap->capacity * 2);
            heap->alarms = xrealloc(heap->alarms, heap->capacity * sizeof(struct alarm *));
        }
        alarm->position = ++heap->len;
    }
    alarm->at = at;
    settle(heap, alarm, alarm->position);
}

void heap_cancel(struct heap *heap, struct alarm *alarm)
{
    if (!alarm->position)
        return;
    struct alarm *last = heap->alarms[heap->len--];
    if (last != alarm)
        settle(heap, last, alarm->position);
    alarm->position = 0;
}

struct alarm *heap_pop_due(struct heap *heap, mono_t now)
{
    if (heap->len == 0 || heap_earliest(heap) > now)
        return NULL;
    struct alarm *due = heap->alarms[1];
    heap_cancel(heap, due);
    return due;
}

void heap_clear(struct heap *heap)
{
    free(heap->alarms);
    *heap = (struct heap){0};
}
