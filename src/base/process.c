#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the child, which shares the parent's memory but not its descriptors. */
static _Noreturn void become(const struct process *process, volatile int *error)
{
    for (size_t i = 0; i < process->kept_count; i++)
        fcntl(process->kept[i], F_SETFD, 0);
    if (process->stdout_fd)
        dup2(process->stdout_fd, STDOUT_FILENO);
    if (process->stderr_fd)
        dup2(process->stderr_fd, STDERR_FILENO);
    sigprocmask(SIG_SETMASK, process->blocked, NULL);
    (process->search_path ? execvpe : execve)(process->program, process->argv,
                                              process->environment);
    *error = errno;
    _exit(EXIT_FAILURE);
}

int process_start(pid_t *pid, const struct process *process)
{
    volatile int error = 0;
    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (child == 0)
        become(process, &error); /* NOLINT(clang-analyzer-unix.Vfork) */
    if (child < 0)
        return errno;
    if (error)
        waitpid(child, NULL, 0);
    *pid = child;
    return error;
}
