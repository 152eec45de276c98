#include "cli/safe_path.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"

/* As in the kernel. */
#define MAX_LINKS 40

/* Most distributions give each user such a group, and then make folders writable by it. */
static bool is_private_group(gid_t id)
{
    const struct passwd *user = getpwuid(geteuid());
    const struct group *group = id != 0 && user && user->pw_gid == id ? getgrgid(id) : NULL;
    return group && strcmp(group->gr_name, user->pw_name) == 0 && !group->gr_mem[0];
}

/* With one, the group's bits stand for every user and group that it names. */
static bool has_acl(const char *path)
{
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
}

bool others_can_write(const char *path, const struct stat *status)
{
    mode_t mode = S_ISLNK(status->st_mode) ? 0 : status->st_mode;
    return (mode & S_IWOTH) ||
           ((mode & S_IWGRP) && (has_acl(path) || !is_private_group(status->st_gid)));
}

/*
 * Whether no other user can rename or replace what is in this folder, or change this link. In a
 * user namespace root has another number, but still owns "/".
 */
static bool is_safe_step(const char *path, const struct stat *status)
{
    struct stat top;
    bool has_trusted_owner = status->st_uid == geteuid() || status->st_uid == 0 ||
                             (stat("/", &top) == 0 && status->st_uid == top.st_uid);
    return has_trusted_owner && (!others_can_write(path, status) || (status->st_mode & S_ISVTX));
}

/* NOLINTBEGIN(misc-no-recursion): at most MAX_LINKS deep. */
static bool check_way(const char *path, int *links, struct problem *);

static bool check_link(const char *link, int *links, struct problem *problem)
{
    char target[PATH_MAX] = "";
    if (++*links > MAX_LINKS || readlink(link, target, sizeof(target) - 1) < 0)
        return fail(problem, "cannot follow the link %s", link);
    int folder_len = target[0] == '/' ? 0 : (int)(strrchr(link, '/') + 1 - link);
    char *path = xasprintf("%.*s%s", folder_len, link, target);
    bool is_safe = check_way(path, links, problem);
    free(path);
    return is_safe;
}

/* Checks each folder and link that an absolute path leads through, as far as they exist. */
static bool check_way(const char *path, int *links, struct problem *problem)
{
    bool is_safe = true;
    for (size_t end = 0; is_safe && path[end];) {
        /* The first step is "/" itself. */
        end += end == 0 ? 1 : 1 + strcspn(path + end + 1, "/");
        char *step = xstrndup(path, end);
        struct stat status;
        if (lstat(step, &status) == 0)
            is_safe = is_safe_step(step, &status)
                          ? !S_ISLNK(status.st_mode) || check_link(step, links, problem)
                          : fail(problem, "another user can write to %s", step);
        free(step);
    }
    return is_safe;
}
/* NOLINTEND(misc-no-recursion) */

bool path_check_safe(const char *path, struct problem *problem)
{
    return check_way(path, &(int){0}, problem);
}
