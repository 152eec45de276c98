#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/platform.h"

#define READ_SIZE 16384
#define FOLDER_MODE 0755

bool file_read(const char *path, size_t limit, struct buf *content)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (!feof(file) && !ferror(file) && buf_len(content) <= limit)
        buf_commit(content, fread(buf_reserve(content, READ_SIZE), 1, READ_SIZE, file));
    int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    errno = error;
    return error == 0;
}

static bool discard(const char *path)
{
    int error = errno;
    unlink(path);
    errno = error;
    return false;
}

/* Takes over `fd`, which is the new file at `path`, or -1. */
static bool fill(int fd, const char *path, struct slice content, mode_t mode)
{
    if (fd < 0)
        return false;
    FILE *file = must_exist(fdopen(fd, "w"));
    bool written =
        fchmod(fd, mode) == 0 && fwrite(content.ptr, 1, content.len, file) == content.len;
    return (fclose(file) == 0 && written) || discard(path);
}

bool file_create(const char *path, struct slice content, mode_t mode)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_SYNC | O_CLOEXEC, mode);
    return fill(fd, path, content, mode);
}

bool file_replace(const char *path, struct slice content, mode_t mode)
{
    char *draft = xasprintf("%s.XXXXXX", path);
    bool replaced = fill(mkostemp(draft, O_CLOEXEC), draft, content, mode) &&
                    (rename(draft, path) == 0 || discard(draft));
    free(draft);
    return replaced;
}

int file_open_nameless(const char *label)
{
    int fd = (int)syscall(SYS_memfd_create, label, MFD_CLOEXEC);
    /* That came with Linux 3.17. */
    FILE *file = fd < 0 && errno == ENOSYS ? tmpfile() : NULL;
    if (file) {
        fd = fcntl(fileno(file), F_DUPFD_CLOEXEC, 0);
        (void)fclose(file);
    }
    return fd;
}

bool folder_make(const char *path)
{
    bool made = true;
    for (size_t end = 0; made && path[end];) {
        end += 1 + strcspn(path + end + 1, "/");
        char *part = xstrndup(path, end);
        made = mkdir(part, FOLDER_MODE) == 0 ? chmod(part, FOLDER_MODE) == 0 : errno == EEXIST;
        free(part);
    }
    return made;
}
