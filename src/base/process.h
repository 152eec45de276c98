/*
 * Starts another program. It is safe beside threads and copies no memory, like posix_spawn(). That
 * hides a failed exec before glibc 2.24, and cannot keep a descriptor open before 2.29.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct process {
    const char *program;
    bool search_path;
    char *const *argv;
    char *const *environment;
    const sigset_t *blocked;  /* NULL for the caller's */
    int stdout_fd, stderr_fd; /* 0 for the caller's */
    const int *kept;          /* descriptors that stay open, despite FD_CLOEXEC */
    size_t kept_count;
};

/* Returns 0, or the errno of the start. The caller's signal handlers may only set flags. */
int process_start(pid_t *, const struct process *);
