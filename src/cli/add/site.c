#include "cli/add/site.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/add/programs.h"
#include "cli/admin_client.h"
#include "cli/safe_path.h"
#include "config/drop_ins.h"
#include "config/survey.h"

#define CONTROL_SOCKET "/run/keepwarm/control.sock"

bool is_present(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

bool mark_set(const char *path, struct problem *problem)
{
    return file_create(path, SLICE(""), 0644) || errno == EEXIST ||
           fail(problem, "cannot write %s: %s", path, strerror(errno));
}

const char *site_path(struct site *site, const char *name)
{
    return arena_printf(&site->arena, "%s/%s", site->folder, name);
}

static bool is_system_file(const char *path)
{
    struct stat file, system;
    return stat(path, &file) == 0 && stat(KEEPWARM_SYSTEM_CONFIG, &system) == 0 &&
           file.st_dev == system.st_dev && file.st_ino == system.st_ino;
}

static bool name_files(struct site *site, const char *file, struct problem *problem)
{
    struct arena *arena = &site->arena;
    if (!is_present(file))
        return fail(problem,
                    "cannot read %s: %s; name the daemon's file with -c. A new one needs only "
                    "the line 'include: conf.d/*.yaml'",
                    file, strerror(errno));
    char *home = realpath(dirname(arena_printf(arena, "%s", file)), NULL);
    site->lock = home ? open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (site->lock < 0) {
        free(home);
        return fail(problem, "cannot open the folder of %s: %s", file, strerror(errno));
    }
    site->file = arena_printf(arena, "%s/%s", home, basename(arena_printf(arena, "%s", file)));
    site->drop_in = arena_printf(arena, "%s/conf.d/" ADD_DROP_IN, home);
    site->folder = arena_printf(arena, "%s/added", home);
    free(home);
    site->root = site_path(site, "root.pem");
    site->unfinished_mark = site_path(site, "unfinished");
    site->trusted_mark = site_path(site, "trusted");
    site->capture_mark = site_path(site, "captures");
    return true;
}

static bool take_lock(const struct site *site, struct problem *problem)
{
    if (flock(site->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    (void)fputs("Waiting for another add or remove to end.\n", stderr);
    return flock(site->lock, LOCK_EX) == 0 ||
           fail(problem, "cannot lock the folder of %s: %s", site->file, strerror(errno));
}

/* Whoever can change the folder could have a root of their own trusted. */
static bool check_folder(const struct site *site, struct problem *problem)
{
    struct stat folder;
    if (lstat(site->folder, &folder) == 0 &&
        !(S_ISDIR(folder.st_mode) && folder.st_uid == 0 && !(folder.st_mode & 022)))
        return fail(problem, "%s must be a folder that only root can change", site->folder);
    return path_check_safe(site->folder, problem) ||
           fail(problem,
                "%s, and so could replace the root in %s; keep the configuration in a folder that "
                "only root can change",
                problem->text, site->folder);
}

static uid_t likely_daemon_user(void)
{
    const char *const names[] = {"keepwarm", getenv("SUDO_UID"), "nobody"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uid_t user = names[i] ? user_id_of(names[i]) : NO_ACCOUNT;
        if (user != NO_ACCOUNT && user != 0)
            return user;
    }
    return NO_ACCOUNT;
}

/* One that was started with --admin would not hear of the change. */
static bool check_no_daemon(const struct site *site, struct problem *problem)
{
    const struct listen_list *listen = &site->others->listen;
    char text[2][LISTEN_TEXT_SIZE];
    return listen->count == 0 || admin_is_absent(listen->addresses) ||
           fail(problem,
                "something listens at %s, but no daemon answers at %s; make `admin` in %s the "
                "daemon's admin address",
                listen_address_format(listen->addresses, text[0]),
                listen_address_format(&site->admin, text[1]), site->file);
}

static bool find_daemon(struct site *site, struct problem *problem)
{
    bool has_control = site->is_service && access(CONTROL_SOCKET, W_OK) == 0;
    if (!(has_control ? listen_address_parse(&site->admin, "unix:" CONTROL_SOCKET, problem)
                      : config_load_admin(site->file, &site->admin, problem)))
        return false;
    site->is_running = !admin_is_absent(&site->admin);
    if (!site->is_running) {
        site->daemon_user = likely_daemon_user();
        return check_no_daemon(site, problem);
    }
    json_t *stats = admin_get_listing(&site->admin, "/stats", "routes", problem);
    if (!stats)
        return false;
    site->daemon_user = process_user((pid_t)number_in(stats, "pid"));
    json_decref(stats);
    return true;
}

bool site_open(struct site *site, const char *file, struct problem *problem)
{
    *site = (struct site){.lock = -1};
    return name_files(site, file, problem) && take_lock(site, problem);
}

bool site_survey(struct site *site, struct problem *problem)
{
    if (!check_folder(site, problem))
        return false;
    site->is_service = is_system_file(site->file) && is_present("/run/systemd/system");
    site->others = config_survey(site->file, site->drop_in, problem);
    return site->others && find_daemon(site, problem);
}

void site_close(struct site *site)
{
    config_unref(site->others);
    arena_clear(&site->arena);
    close(site->lock);
}
