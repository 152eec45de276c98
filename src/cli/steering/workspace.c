#include "cli/steering/workspace.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

/* Root's is readable by all, since what root starts often becomes another user. */
static char *cache_folder(void)
{
    const char *cache = absolute_variable("XDG_CACHE_HOME");
    const char *home = absolute_variable("HOME");
    if (cache)
        return xasprintf("%s/keepwarm", cache);
    if (geteuid() == 0 || !home)
        return xstrdup("/var/cache/keepwarm");
    return xasprintf("%s/.cache/keepwarm", home);
}

static char *temporary_folder(void)
{
    const char *temporary = absolute_variable("TMPDIR");
    return xasprintf("%s/keepwarm-%u", temporary ? temporary : "/tmp", geteuid());
}

static bool is_ours_alone(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && status.st_uid == geteuid() &&
           (S_ISLNK(status.st_mode) || !(status.st_mode & (S_IWGRP | S_IWOTH)));
}

/* Takes over `path`. Programs will run and trust what is in it, so no one else may write there. */
static char *open_folder(char *path, struct problem *problem)
{
    char *real = folder_make(path) && access(path, W_OK) == 0 ? realpath(path, NULL) : NULL;
    bool usable = false;
    if (!real)
        fail(problem, "cannot write to %s: %s", path, strerror(errno));
    else if (!is_ours_alone(path) || !is_ours_alone(real))
        fail(problem, "another user can write to %s", path);
    else if (strpbrk(real, "\"'\\:$\n"))
        fail(problem, "the path %s holds one of \" ' \\ : $, which some runtimes misread", real);
    else
        usable = true;
    free(path);
    if (usable)
        return real;
    fail(problem, "%s; choose a folder with --dir", problem->text);
    free(real);
    return NULL;
}

char *workspace_open(const char *chosen, bool may_be_temporary, struct problem *problem)
{
    char *folder = open_folder(chosen ? xstrdup(chosen) : cache_folder(), problem);
    return folder || chosen || !may_be_temporary ? folder
                                                 : open_folder(temporary_folder(), problem);
}
