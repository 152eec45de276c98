#include "state/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define FILE_NAME "state.jsonl"
/* It tells which users call which hosts. */
#define FILE_MODE 0600

static bool set_aside(const char *path, enum state_verdict verdict, struct problem *warning)
{
    char *aside = xasprintf("%s.%s", path, verdict == STATE_NEWER ? "newer" : "damaged");
    bool moved = rename(path, aside) == 0;
    if (moved)
        fail(warning, "%s %s; it is set aside as %s", path, warning->text, aside);
    else
        fail(warning, "%s %s; it cannot be set aside: %s", path, warning->text, strerror(errno));
    free(aside);
    return moved;
}

/* Reads and judges the file. False if something is left there that must not be replaced. */
static bool inspect(const char *path, struct buf *text, struct state_section *sections,
                    struct problem *warning)
{
    struct stat file;
    bool found = lstat(path, &file) == 0;
    if (!found && errno == ENOENT)
        return true;
    if (found && !S_ISREG(file.st_mode)) {
        fail(warning, "is not a regular file");
        return set_aside(path, STATE_DAMAGED, warning);
    }
    if (!found || !file_read(path, MAX_STATE_SIZE, text)) {
        /* A shortage of descriptors or memory passes, and says nothing about the file. */
        if (!found || (errno != EACCES && errno != EIO))
            return fail(warning, "cannot read %s: %s [state_dir]", path, strerror(errno));
        fail(warning, "cannot be read: %s", strerror(errno));
        return set_aside(path, STATE_DAMAGED, warning);
    }
    enum state_verdict verdict = sections ? format_load(buf_slice(text), sections, warning)
                                          : format_check(buf_slice(text), warning);
    return verdict == STATE_SOUND || set_aside(path, verdict, warning);
}

void state_file_load(const char *folder, struct state_section *first, struct problem *warning)
{
    char *path = xasprintf("%s/" FILE_NAME, folder);
    struct buf text = {0};
    inspect(path, &text, first, warning);
    buf_clear(&text);
    free(path);
}

/* The draft has one name, so that crashes leave no litter. */
static bool replace(int folder, const char *path, struct slice text, struct problem *warning)
{
    char *draft = xasprintf("%s.draft", path);
    unlink(draft);
    bool replaced = file_create(draft, text, FILE_MODE) && rename(draft, path) == 0;
    if (replaced)
        fsync(folder);
    else
        fail(warning, "cannot save %s: %s [state_dir]", path, strerror(errno));
    free(draft);
    return replaced;
}

bool state_file_write(const char *folder, struct slice text, const atomic_bool *cancelled,
                      struct problem *warning)
{
    int fd = open(folder, O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && folder_make(folder))
        fd = open(folder, O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail(warning, "cannot use %s: %s [state_dir]", folder, strerror(errno));
    /* Where folders can't be locked, as on NFS, saving is still better than not. */
    flock(fd, LOCK_EX);
    char *path = xasprintf("%s/" FILE_NAME, folder);
    struct buf old = {0};
    bool saved = atomic_load(cancelled) ||
                 (inspect(path, &old, NULL, warning) &&
                  (slice_equal(buf_slice(&old), text) || replace(fd, path, text, warning)));
    buf_clear(&old);
    free(path);
    close(fd);
    return saved;
}
