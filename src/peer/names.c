#include "peer/names.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/blocking_call.h"
#include "base/log.h"
#include "base/platform.h"

#define MOST_NAMES 256
#define NAME_LIFETIME MINUTE
#define DEEPEST_CGROUP 16

enum name_kind {
    NAME_OF_USER,
    NAME_OF_UNIT,
};

struct name {
    enum name_kind kind;
    uint64_t id;
    char *text;  /* NULL if there is none, or none yet */
    bool wanted; /* by the next lookup */
    bool sought; /* a lookup has ended, with or without a name */
    mono_t asked_at, used_at;
};

struct name_list {
    size_t count;
    struct name names[MOST_NAMES];
};

/* Finds the text for its own copies of the names that were wanted. */
struct lookup {
    struct blocking_call call;
    struct name_list list;
};

struct peer_names {
    struct task task;
    struct lookup *lookup; /* at most one runs */
    struct name_list list;
};

static void free_texts(struct name_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i].text);
}

/* On the thread */

static char *printable(const char *text)
{
    struct buf escaped = {0};
    log_append_escaped(&escaped, slice_of(text));
    char *copy = xstrndup(buf_slice(&escaped).ptr, buf_len(&escaped));
    buf_clear(&escaped);
    return copy;
}

static char *find_user(uid_t uid)
{
    struct passwd entry, *found = NULL;
    char strings[16 * KIB];
    getpwuid_r(uid, &entry, strings, sizeof(strings), &found);
    return found ? printable(found->pw_name) : NULL;
}

static bool is_unit(const char *folder)
{
    return fnmatch("*.service", folder, 0) == 0 || fnmatch("*.scope", folder, 0) == 0;
}

/* A cgroup's id is the inode of its folder. Its unit is the outermost one on the way there. */
/* NOLINTNEXTLINE(misc-no-recursion): at most DEEPEST_CGROUP deep */
static bool find_cgroup(int parent, const char *path, uint64_t id, unsigned depth, char **unit)
{
    int fd = depth < DEEPEST_CGROUP ? openat(parent, path, O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    DIR *folder = must_exist(fdopendir(fd));
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));) {
        if (entry->d_type != DT_DIR || entry->d_name[0] == '.')
            continue;
        found = entry->d_ino == id || find_cgroup(fd, entry->d_name, id, depth + 1, unit);
        if (found && is_unit(entry->d_name)) {
            free(*unit);
            *unit = printable(entry->d_name);
        }
    }
    closedir(folder);
    return found;
}

static char *find_unit(uint64_t cgroup)
{
    struct statfs mount;
    bool unified = statfs("/sys/fs/cgroup", &mount) == 0 && mount.f_type == CGROUP2_SUPER_MAGIC;
    char *unit = NULL;
    find_cgroup(AT_FDCWD, unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/unified", cgroup, 0, &unit);
    return unit;
}

static void look_up(struct blocking_call *call)
{
    struct name_list *list = &CONTAINER_OF(call, struct lookup, call)->list;
    for (struct name *name = list->names; name < list->names + list->count; name++)
        name->text = name->kind == NAME_OF_USER ? find_user((uid_t)name->id) : find_unit(name->id);
}

static void free_lookup(struct blocking_call *call)
{
    struct lookup *lookup = CONTAINER_OF(call, struct lookup, call);
    free_texts(&lookup->list);
    free(lookup);
}

/* On the loop */

/* Its place, which may be taken from the name unused for longest. */
static struct name *place_of(struct name_list *list, enum name_kind kind, uint64_t id)
{
    struct name *oldest = list->names;
    for (struct name *name = list->names; name < list->names + list->count; name++) {
        if (name->id == id && name->kind == kind)
            return name;
        if (name->used_at < oldest->used_at)
            oldest = name;
    }
    struct name *place = list->count < MOST_NAMES ? &list->names[list->count++] : oldest;
    free(place->text);
    *place = (struct name){.kind = kind, .id = id, .asked_at = -NAME_LIFETIME};
    return place;
}

/* Takes the results of a lookup that has ended. False if one still runs. */
static bool collect(struct peer_names *cache)
{
    if (!cache->lookup)
        return true;
    if (!blocking_call_poll(&cache->lookup->call, &cache->task))
        return false;
    struct name_list *found = &cache->lookup->list;
    for (struct name *name = found->names; name < found->names + found->count; name++) {
        struct name *place = place_of(&cache->list, name->kind, name->id);
        place->sought = true;
        if (!name->text)
            continue;
        free(place->text);
        place->text = xstrdup(name->text);
    }
    blocking_call_release(&cache->lookup->call);
    cache->lookup = NULL;
    return true;
}

static void run(struct task *task)
{
    struct peer_names *cache = CONTAINER_OF(task, struct peer_names, task);
    if (!collect(cache))
        return;
    struct lookup *lookup = xmalloc(sizeof(*lookup));
    *lookup = (struct lookup){.call = {.run = look_up, .free = free_lookup}};
    struct name_list *list = &cache->list;
    for (struct name *name = list->names; name < list->names + list->count; name++) {
        if (name->wanted)
            lookup->list.names[lookup->list.count++] = (struct name){name->kind, .id = name->id};
        name->wanted = false;
    }
    if (lookup->list.count == 0) {
        free(lookup);
    } else if (blocking_call_start(&lookup->call, "keepwarm-names") == 0) {
        cache->lookup = lookup;
        task_yield(task);
    }
}

/* False if it may yet be found. */
static bool copy_name(struct peer_names *cache, enum name_kind kind, uint64_t id,
                      char text[PEER_NAME_SIZE])
{
    struct name *name = place_of(&cache->list, kind, id);
    name->used_at = task_now(&cache->task);
    if (name->used_at - name->asked_at >= NAME_LIFETIME) {
        name->asked_at = name->used_at;
        name->wanted = true;
        task_wake(&cache->task);
    }
    if (name->text)
        *(char *)mempcpy(text, name->text, strnlen(name->text, PEER_NAME_SIZE - 1)) = '\0';
    return name->sought;
}

bool peer_describe(struct peer_names *cache, const struct peer *peer,
                   struct peer_description *description)
{
    description->user[0] = description->unit[0] = '\0';
    if (peer->uid == UNKNOWN_USER)
        return true;
    collect(cache);
    bool known = copy_name(cache, NAME_OF_USER, peer->uid, description->user);
    if (!description->user[0])
        (void)snprintf(description->user, PEER_NAME_SIZE, "%u", peer->uid);
    if (peer->cgroup)
        known = copy_name(cache, NAME_OF_UNIT, peer->cgroup, description->unit) && known;
    return known;
}

struct peer_names *peer_names_new(struct loop *loop)
{
    struct peer_names *cache = xcalloc(1, sizeof(*cache));
    task_init(&cache->task, loop, run);
    return cache;
}

void peer_names_free(struct peer_names *cache)
{
    if (cache->lookup)
        blocking_call_release(&cache->lookup->call);
    task_cancel(&cache->task);
    free_texts(&cache->list);
    free(cache);
}
