#include "daemon/access_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FLAGS (O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define MODE 0640

bool access_file_open(const char *name, int *fd, struct problem *problem)
{
    if (!name || strcmp(name, "stderr") == 0) {
        *fd = name ? STDERR_FILENO : -1;
        return true;
    }
    /* Open for reading too, a FIFO needs no reader yet, and keeps lines while one restarts. */
    struct stat file;
    bool both_ways = stat(name, &file) == 0 && S_ISFIFO(file.st_mode) && access(name, R_OK) == 0;
    *fd = open(name, (both_ways ? O_RDWR : O_WRONLY) | FLAGS, MODE);
    return *fd >= 0 || fail(problem, "cannot open the access log %s: %s", name, strerror(errno));
}

void access_file_close(int fd)
{
    if (fd > STDERR_FILENO)
        close(fd);
}
