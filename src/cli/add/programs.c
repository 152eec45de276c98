#include "cli/add/programs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "ca/restarts.h"

/* That build finds the other roots in the hashed folder, whatever file it is given. */
#define DEBIAN_CURL "-linux-gnu/libcurl.so"
#define PROC_PATH_SIZE 64
/* In /proc/PID/stat, counted from the field after the name. */
#define START_TIME_FIELD 19

/* The start of a file in /proc/PID, ending with a NUL. The caller clears it. */
static struct buf read_proc(pid_t pid, const char *name, size_t limit)
{
    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    struct buf text = {0};
    file_read(path, limit, &text);
    buf_append(&text, (struct slice){"", 1});
    return text;
}

static bool proc_holds(pid_t pid, const char *name, size_t limit, const char *wanted)
{
    struct buf text = read_proc(pid, name, limit);
    bool holds = memmem(buf_slice(&text).ptr, buf_len(&text), wanted, strlen(wanted)) != NULL;
    buf_clear(&text);
    return holds;
}

/* The effective id, which follows the real one. */
static id_t read_id(pid_t pid, const char *label)
{
    struct buf status = read_proc(pid, "status", 64 * KIB);
    char *rest = strstr(buf_slice(&status).ptr, label);
    id_t id = NO_ACCOUNT;
    if (rest) {
        (void)strtoul(rest + strlen(label), &rest, 10);
        id = (id_t)strtoul(rest, NULL, 10);
    }
    buf_clear(&status);
    return id;
}

uid_t process_user(pid_t pid)
{
    return proc_holds(pid, "comm", 0, "keepwarm") ? read_id(pid, "\nUid:") : NO_ACCOUNT;
}

static double seconds_in(struct timespec time)
{
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* In the clock ticks since boot that /proc counts. With no mark, that is now. */
static double trust_time(const struct site *site)
{
    struct timespec now, uptime;
    clock_gettime(CLOCK_REALTIME, &now);
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    struct stat mark = {.st_mtim = now};
    (void)stat(site->trusted_mark, &mark);
    return (seconds_in(uptime) - seconds_in(now) + seconds_in(mark.st_mtim)) *
           (double)sysconf(_SC_CLK_TCK);
}

static bool started_before(pid_t pid, double ticks)
{
    struct buf stat = read_proc(pid, "stat", 0);
    const char *field = strrchr(buf_slice(&stat).ptr, ')');
    for (int i = 0; field && i <= START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    bool is_older = field && strtod(field, NULL) + 1 < ticks;
    buf_clear(&stat);
    return is_older;
}

static bool shares_network(pid_t pid)
{
    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
    struct stat its, ours;
    return stat(path, &its) == 0 && stat("/proc/self/ns/net", &ours) == 0 &&
           its.st_ino == ours.st_ino;
}

static bool is_captured(pid_t pid, const struct site *site, const struct account_list *added)
{
    const struct capture_settings *others = &site->others->capture;
    uid_t user = read_id(pid, "\nUid:");
    return user != site->daemon_user &&
           (account_list_find(added, user) || account_list_find(&others->users, user) ||
            account_list_find(&others->users, NO_ACCOUNT) ||
            account_list_find(&others->groups, read_id(pid, "\nGid:")));
}

static bool names_proxy(pid_t pid, const struct listen_list *listen)
{
    for (size_t i = 0; i < listen->count; i++) {
        const struct listen_address *address = &listen->addresses[i];
        if (listen_address_is_unix(address))
            continue;
        char url[ADDRESS_TEXT_SIZE], property[32];
        (void)snprintf(url, sizeof(url), ":%u", address_port(&address->ip));
        (void)snprintf(property, sizeof(property), "https.proxyPort=%u",
                       address_port(&address->ip));
        if (proc_holds(pid, "environ", MIB, url) || proc_holds(pid, "cmdline", MIB, property))
            return true;
    }
    return false;
}

/* Go's linker puts this note just after the program's headers. */
static bool is_go(pid_t pid)
{
    static const char note[] = "\4\0\0\0Go\0\0";
    struct buf start = read_proc(pid, "exe", 0);
    bool found = memmem(buf_slice(&start).ptr, buf_len(&start), note, sizeof(note) - 1) != NULL;
    buf_clear(&start);
    return found;
}

/* Programs of one name in one service are listed once. */
static void list_program(struct buf *list, pid_t pid)
{
    struct buf name = read_proc(pid, "comm", 0), cgroup = read_proc(pid, "cgroup", 0), item = {0};
    const char *last = strrchr(buf_slice(&cgroup).ptr, '/');
    bool has_unit = last && strstr(last, ".service\n");
    log_append_escaped(&item, slice_trim_lines(slice_of(buf_slice(&name).ptr)));
    if (has_unit) {
        buf_printf(&item, " (");
        log_append_escaped(&item, slice_trim_lines(slice_of(last + 1)));
        buf_printf(&item, ")");
    } else {
        buf_printf(&item, " (process %d)", pid);
    }
    if (!memmem(buf_slice(list).ptr, buf_len(list), buf_slice(&item).ptr, buf_len(&item)))
        buf_printf(list, "%s%.*s", buf_len(list) ? ", " : "", SLICE_ARGS(buf_slice(&item)));
    buf_clear(&name);
    buf_clear(&cgroup);
    buf_clear(&item);
}

static void classify(struct programs *programs, pid_t pid, bool is_older)
{
    struct buf file = read_proc(pid, "maps", 16 * MIB);
    const char *maps = buf_slice(&file).ptr;
    /* PHP reads the store for each call. */
    if (proc_holds(pid, "comm", 0, "php") || strstr(maps, "/libphp")) {
        programs->has_php |= strstr(maps, DEBIAN_CURL) != NULL;
    } else if (is_older && (strstr(maps, "/libjvm.so") || is_go(pid))) {
        list_program(&programs->need_restart, pid);
        restarts_write(&programs->restarts, pid, read_id(pid, "\nUid:"));
    } else if (is_older && (strstr(maps, "/libssl.so") || strstr(maps, "/libgnutls.so"))) {
        list_program(&programs->may_need_restart, pid);
    }
    buf_clear(&file);
}

static struct account_list look_up_users(const struct plan *plan)
{
    json_t *names = plan_users(plan);
    struct account_list users = {xcalloc(json_object_size(names) + 1, sizeof(*users.items)), 0};
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused)
        users.items[users.count++].id = user_id_of(name);
    json_decref(names);
    return users;
}

void programs_find(struct programs *programs, const struct site *site, const struct plan *plan)
{
    *programs = (struct programs){0};
    DIR *proc = opendir("/proc");
    if (!proc)
        return;
    struct account_list users = look_up_users(plan);
    double trusted = plan->has_root ? trust_time(site) : 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && shares_network(pid) && !proc_holds(pid, "comm", 0, "keepwarm") &&
            (is_captured(pid, site, &users) || names_proxy(pid, &site->others->listen)))
            classify(programs, pid, started_before(pid, trusted));
    }
    free(users.items);
    closedir(proc);
}

void programs_clear(struct programs *programs)
{
    buf_clear(&programs->need_restart);
    buf_clear(&programs->may_need_restart);
    buf_clear(&programs->restarts);
}
