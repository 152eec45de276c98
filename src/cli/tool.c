#include "cli/tool.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The tools run others from sbin, which is not on the PATH that `su` or cron leaves. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MAX_OUTPUT 65536

static int spawn(pid_t *child, char *const *command, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    int error = posix_spawnp(child, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

bool tool_run(char *const *command, struct buf *output)
{
    /* What it writes must be readable by every app. */
    umask(022);
    setenv("PATH", SYSTEM_PATH, true);
    (void)signal(SIGCHLD, SIG_DFL);
    /* A file, since a pipe would end the tool halfway if this process were killed. */
    int file = memfd_create("output", MFD_CLOEXEC);
    pid_t child = 0;
    int status = -1;
    int error = file < 0 ? errno : spawn(&child, command, file);
    if (error)
        buf_printf(output, "cannot run %s: %s\n", command[0], strerror(error));
    else
        waitpid(child, &status, 0);
    ssize_t len = pread(file, buf_reserve(output, MAX_OUTPUT), MAX_OUTPUT, 0);
    buf_commit(output, (size_t)MAX(len, 0));
    close(file);
    return status == 0;
}
