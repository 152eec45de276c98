/* Preloaded into a daemon: a wait for events does not return while the file $HOLD_FILE exists. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int epoll_wait(int fd, struct epoll_event *events, int most, int timeout)
{
    int result = epoll_pwait(fd, events, most, timeout, NULL);
    int error = errno;
    const char *path = getenv("HOLD_FILE");
    while (path && access(path, F_OK) == 0)
        usleep(1000);
    errno = error;
    return result;
}
