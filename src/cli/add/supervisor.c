#include "cli/add/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/options.h"

static volatile sig_atomic_t wants_stop, child;

static void on_signal(int number)
{
    int error = errno;
    wants_stop = true;
    if (child > 0)
        kill(child, number);
    errno = error;
}

bool supervisor_wants_stop(void)
{
    return wants_stop;
}

static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &action, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
}

int supervise(supervised_work *work, supervised_work *recover, void *context)
{
    catch_signals();
    /* A tool that a killed child leaves running must end before the recovery runs another. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t parent = getpid();
    (void)fflush(NULL);
    pid_t worker = fork();
    if (worker == 0) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() != parent)
            wants_stop = true;
        return work(context);
    }
    if (worker < 0) {
        struct problem problem;
        fail(&problem, "cannot start a process: %s", strerror(errno));
        return report_failure(&problem);
    }
    child = worker;
    if (wants_stop)
        kill(worker, SIGTERM);
    int status = 0;
    waitpid(worker, &status, 0);
    child = 0;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    while (waitpid(-worker, NULL, 0) > 0)
        continue;
    return recover(context);
}
