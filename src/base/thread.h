/*
 * Work leaves the loop's thread in two ways, because it has two kinds:
 *
 * - net/thread_pool.h computes. Its jobs are many and always end soon, so threads are reused, the
 *   loop may wait for a job, and it runs the job itself if there is no thread.
 * - base/blocking_call.h waits, for a directory server or a disk. A call is rare and may never
 *   end, so it has a thread of its own, and the loop can abandon it.
 *
 * Both start their threads here.
 */
#pragma once

#include <pthread.h>

/* The thread gets no signals. `name` has at most 15 characters. Returns 0, or an errno. */
int thread_start(pthread_t *, const char *name, void *(*run)(void *), void *context);
