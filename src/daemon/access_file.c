#include "daemon/access_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

#define FLAGS (O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define MODE 0640

static bool is_path(const char *name)
{
    return name && strcmp(name, "stderr") != 0;
}

static bool refuse(const char *name, int error, struct problem *problem)
{
    return fail(problem, "cannot open the access log %s: %s", name, strerror(error));
}

bool access_file_open(const char *name, int *fd, struct problem *problem)
{
    if (!is_path(name)) {
        *fd = name ? STDERR_FILENO : -1;
        return true;
    }
    /* Open for reading too, a FIFO needs no reader yet, and keeps lines while one restarts. */
    struct stat file;
    bool both_ways = stat(name, &file) == 0 && S_ISFIFO(file.st_mode) && access(name, R_OK) == 0;
    *fd = open(name, (both_ways ? O_RDWR : O_WRONLY) | FLAGS, MODE);
    return *fd >= 0 || refuse(name, errno, problem);
}

/* The errno that opening it would give, or 0. */
static int obstacle(const char *path)
{
    struct stat file;
    if (stat(path, &file) == 0) {
        if (S_ISDIR(file.st_mode) || S_ISSOCK(file.st_mode))
            return S_ISDIR(file.st_mode) ? EISDIR : ENXIO;
        return access(path, W_OK) == 0 ? 0 : errno;
    }
    if (errno != ENOENT || path[strlen(path) - 1] == '/')
        return errno;
    char *copy = xstrdup(path);
    int error = access(dirname(copy), W_OK | X_OK) == 0 ? 0 : errno;
    free(copy);
    return error;
}

bool access_file_check(const char *name, struct problem *problem)
{
    int error = is_path(name) ? obstacle(name) : 0;
    return error == 0 || refuse(name, error, problem);
}

void access_file_close(int fd)
{
    if (fd > STDERR_FILENO)
        close(fd);
}
