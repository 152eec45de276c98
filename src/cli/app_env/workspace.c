#include "cli/app_env/workspace.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/safe_path.h"

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

/*
 * Not a cache: a running app fails every TLS call once its bundle has been cleaned away. Root's is
 * readable by all, since what root starts often becomes another user.
 */
static char *state_folder(void)
{
    const char *state = absolute_variable("XDG_STATE_HOME");
    const char *home = absolute_variable("HOME");
    if (state)
        return xasprintf("%s/keepwarm", state);
    if (geteuid() == 0 || !home)
        return xstrdup("/var/lib/keepwarm");
    return xasprintf("%s/.local/state/keepwarm", home);
}

static char *temporary_folder(void)
{
    const char *temporary = absolute_variable("TMPDIR");
    return xasprintf("%s/keepwarm-%u", temporary ? temporary : "/tmp", geteuid());
}

/* The way is checked before anything is made on it, and again in case it changed meanwhile. */
static bool make_folder(const char *path, struct problem *problem)
{
    if (!path_check_safe(path, problem))
        return false;
    struct stat status;
    if (!folder_make(path) || access(path, W_OK) != 0 || stat(path, &status) != 0)
        return fail(problem, "cannot write to %s: %s", path, strerror(errno));
    if (status.st_uid != geteuid() || others_can_write(path, &status))
        return fail(problem, "another user can write to %s", path);
    return path_check_safe(path, problem);
}

/* Takes over `path`. Programs will run and trust what is in it, so no one else may change that. */
static char *open_folder(char *path, struct problem *problem)
{
    bool usable = make_folder(path, problem);
    char *real = usable ? realpath(path, NULL) : NULL;
    if (usable && !real)
        usable = fail(problem, "cannot find %s: %s", path, strerror(errno));
    if (real && strpbrk(real, "\"'\\:$\n"))
        usable = fail(problem, "the path %s holds one of \" ' \\ : $, which some runtimes misread",
                      real);
    free(path);
    if (usable)
        return real;
    fail(problem, "%s; choose a folder with --dir", problem->text);
    free(real);
    return NULL;
}

static char *absolute_path(const char *path)
{
    char here[PATH_MAX];
    return *path && *path != '/' && getcwd(here, sizeof(here)) ? xasprintf("%s/%s", here, path)
                                                               : xstrdup(path);
}

char *workspace_open(const char *chosen, bool may_be_temporary, struct problem *problem)
{
    char *folder = open_folder(chosen ? absolute_path(chosen) : state_folder(), problem);
    return folder || chosen || !may_be_temporary ? folder
                                                 : open_folder(temporary_folder(), problem);
}
