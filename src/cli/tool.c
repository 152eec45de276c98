#include "cli/tool.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"

/* The tools run others from sbin, which is not on the PATH that `su` or cron leaves. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MAX_OUTPUT 65536

static int spawn(pid_t *child, char *const *command, int output)
{
    return process_start(child, &(struct process){.program = command[0],
                                                  .search_path = true,
                                                  .argv = command,
                                                  .environment = environ,
                                                  .stdout_fd = output,
                                                  .stderr_fd = output});
}

bool tool_run(char *const *command, struct buf *output)
{
    /* What it writes must be readable by every app. */
    umask(022);
    setenv("PATH", SYSTEM_PATH, true);
    (void)signal(SIGCHLD, SIG_DFL);
    /* A file, since a pipe would end the tool halfway if this process were killed. */
    int file = file_open_nameless("output");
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
