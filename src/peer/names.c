#include "peer/names.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/log.h"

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
    bool wanted; /* the thread has yet to look it up */
    mono_t asked_at, used_at;
};

struct peer_names {
    pthread_mutex_t lock;
    bool working;   /* a thread runs, until nothing is wanted */
    bool abandoned; /* that thread frees all this */
    size_t count;
    struct name names[MOST_NAMES];
};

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

static struct name *first_wanted(struct peer_names *cache)
{
    for (size_t i = 0; i < cache->count; i++) {
        if (cache->names[i].wanted)
            return &cache->names[i];
    }
    return NULL;
}

static void unlock_or_destroy(struct peer_names *cache)
{
    bool unused = cache->abandoned && !cache->working;
    pthread_mutex_unlock(&cache->lock);
    if (!unused)
        return;
    for (size_t i = 0; i < cache->count; i++)
        free(cache->names[i].text);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static void *work(void *context)
{
    struct peer_names *cache = context;
    pthread_mutex_lock(&cache->lock);
    for (struct name *name; !cache->abandoned && (name = first_wanted(cache));) {
        /* A name that is wanted keeps its place and its id. */
        pthread_mutex_unlock(&cache->lock);
        char *text = name->kind == NAME_OF_USER ? find_user((uid_t)name->id) : find_unit(name->id);
        pthread_mutex_lock(&cache->lock);
        if (text) {
            free(name->text);
            name->text = text;
        }
        name->wanted = false;
    }
    cache->working = false;
    unlock_or_destroy(cache);
    return NULL;
}

/* On the loop, with the lock held */

/* Its place, which may be taken from the name unused for longest. NULL if all are wanted. */
static struct name *place_of(struct peer_names *cache, enum name_kind kind, uint64_t id)
{
    struct name *oldest = NULL;
    for (struct name *name = cache->names; name < cache->names + cache->count; name++) {
        if (name->id == id && name->kind == kind)
            return name;
        if (!name->wanted && (!oldest || name->used_at < oldest->used_at))
            oldest = name;
    }
    struct name *place = cache->count < MOST_NAMES ? &cache->names[cache->count++] : oldest;
    if (place) {
        free(place->text);
        *place = (struct name){.kind = kind, .id = id, .asked_at = -NAME_LIFETIME};
    }
    return place;
}

static void copy_name(struct peer_names *cache, enum name_kind kind, uint64_t id,
                      char text[PEER_NAME_SIZE])
{
    struct name *name = place_of(cache, kind, id);
    if (!name)
        return;
    name->used_at = clock_now();
    if (name->used_at - name->asked_at >= NAME_LIFETIME) {
        name->asked_at = name->used_at;
        name->wanted = true;
    }
    pthread_t thread;
    if (name->wanted && !cache->working && pthread_create(&thread, NULL, work, cache) == 0) {
        cache->working = true;
        pthread_detach(thread);
    }
    if (name->text)
        (void)snprintf(text, PEER_NAME_SIZE, "%s", name->text);
}

void peer_describe(struct peer_names *cache, struct peer *peer,
                   struct peer_description *description)
{
    description->user[0] = description->unit[0] = '\0';
    if (peer_identify(peer) == UNKNOWN_USER)
        return;
    (void)snprintf(description->user, PEER_NAME_SIZE, "%u", peer->uid);
    pthread_mutex_lock(&cache->lock);
    copy_name(cache, NAME_OF_USER, peer->uid, description->user);
    if (peer->cgroup)
        copy_name(cache, NAME_OF_UNIT, peer->cgroup, description->unit);
    pthread_mutex_unlock(&cache->lock);
}

struct peer_names *peer_names_new(void)
{
    struct peer_names *cache = xcalloc(1, sizeof(*cache));
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void peer_names_free(struct peer_names *cache)
{
    pthread_mutex_lock(&cache->lock);
    cache->abandoned = true;
    unlock_or_destroy(cache);
}
