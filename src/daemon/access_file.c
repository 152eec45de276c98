#include "daemon/access_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define FLAGS (O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define MODE 0640

bool access_file_open(const char *name, int *fd, struct problem *problem)
{
    if (!name || strcmp(name, "stderr") == 0) {
        *fd = name ? STDERR_FILENO : -1;
        return true;
    }
    *fd = open(name, O_WRONLY | FLAGS, MODE);
    /* A FIFO that has no reader yet opens only for both directions. */
    if (*fd < 0 && errno == ENXIO)
        *fd = open(name, O_RDWR | FLAGS, MODE);
    return *fd >= 0 || fail(problem, "cannot open the access log %s: %s", name, strerror(errno));
}

void access_file_close(int fd)
{
    if (fd > STDERR_FILENO)
        close(fd);
}
