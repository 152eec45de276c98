#include "ca/restarts.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/units.h"

/* The first line is a copy of this. Each other line is a process id, a space and a user id. */
#define BOOT_ID "/proc/sys/kernel/random/boot_id"

void restarts_write(struct buf *text, pid_t pid, uid_t user)
{
    if (buf_len(text) == 0)
        file_read(BOOT_ID, KIB, text);
    buf_printf(text, "%d %u\n", pid, user);
}

static void read_programs(struct restarts *restarts, struct slice lines)
{
    while (lines.len > 0) {
        struct slice line = slice_split(&lines, '\n');
        uint64_t pid, user;
        if (!slice_to_number(slice_split(&line, ' '), &pid) || pid == 0 || pid > INT_MAX ||
            !slice_to_number(line, &user))
            continue;
        restarts->programs =
            xrealloc(restarts->programs, (restarts->count + 1) * sizeof(*restarts->programs));
        restarts->programs[restarts->count++] = (struct restart){(pid_t)pid, (uid_t)user};
    }
}

struct restarts restarts_read(const char *cert_file)
{
    struct restarts restarts = {0};
    struct buf text = {0}, boot = {0};
    char *path = xasprintf("%s" RESTARTS_SUFFIX, cert_file);
    if (file_read(path, MIB, &text) && file_read(BOOT_ID, KIB, &boot) &&
        buf_len(&text) > buf_len(&boot) &&
        slice_equal(slice_first(buf_slice(&text), buf_len(&boot)), buf_slice(&boot)))
        read_programs(&restarts, slice_from(buf_slice(&text), buf_len(&boot)));
    free(path);
    buf_clear(&text);
    buf_clear(&boot);
    return restarts;
}

/* Not through /proc, where the service's unit hides other users' processes. */
bool restarts_pending(const struct restarts *restarts, uid_t user)
{
    for (size_t i = 0; i < restarts->count; i++) {
        const struct restart *program = &restarts->programs[i];
        if (program->user == user && (kill(program->pid, 0) == 0 || errno != ESRCH))
            return true;
    }
    return false;
}
