#include "daemon/signals.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

static sigset_t block_signals(bool stops_too)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGHUP);
    sigaddset(&set, SIGUSR1);
    if (stops_too) {
        sigaddset(&set, SIGTERM);
        sigaddset(&set, SIGINT);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}

void signals_hold(void)
{
    block_signals(false);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN); /* a log that reaches the file size limit */
}

static void on_signal(evutil_socket_t fd, short what, void *owner)
{
    (void)fd, (void)what;
    task_wake(owner);
}

bool signals_open(struct signals *signals, struct task *owner, struct problem *problem)
{
    sigset_t set = block_signals(true);
    int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return fail(problem, "cannot receive signals: %s", strerror(errno));
    signals->event =
        must_exist(event_new(owner->loop->events, fd, EV_READ | EV_PERSIST, on_signal, owner));
    event_add(signals->event, NULL);
    return true;
}

void signals_close(struct signals *signals)
{
    if (!signals->event)
        return;
    int fd = event_get_fd(signals->event);
    event_free(signals->event);
    close(fd);
}

enum signal_request signals_next(struct signals *signals)
{
    struct signalfd_siginfo info;
    if (read(event_get_fd(signals->event), &info, sizeof(info)) != sizeof(info))
        return SIGNAL_NONE;
    if (info.ssi_signo == SIGHUP)
        return SIGNAL_RELOAD;
    return info.ssi_signo == SIGUSR1 ? SIGNAL_REOPEN_LOGS : SIGNAL_STOP;
}
