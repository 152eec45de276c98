#include "cli/app_env/cache.h"

#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"

#define STATE_SIZE 96

/* Unlike the time of modification, the time of change can't be set back. Links are followed. */
static time_t describe(const char *path, char state[STATE_SIZE])
{
    struct stat status;
    if (stat(path, &status) != 0)
        status = (struct stat){0};
    (void)snprintf(state, STATE_SIZE, "%jx %jx %jx.%lx", (uintmax_t)status.st_dev,
                   (uintmax_t)status.st_ino, (uintmax_t)status.st_ctim.tv_sec,
                   status.st_ctim.tv_nsec);
    return status.st_ctim.tv_sec;
}

void cache_init(struct cache *cache)
{
    *cache = (struct cache){.files = must_exist(json_object()), .started = time(NULL)};
}

void cache_clear(struct cache *cache)
{
    json_decref(cache->files);
}

static time_t note(struct cache *cache, const char *path)
{
    char state[STATE_SIZE];
    time_t changed = describe(path, state);
    /* JSON has no form for a path that is not UTF-8. */
    if (json_object_set_new(cache->files, path, json_string(state)) != 0)
        cache->is_unsure = true;
    return changed;
}

void cache_note_input(struct cache *cache, const char *path)
{
    /* Some file systems count whole seconds, so another change in this one might not show. */
    if (note(cache, path) >= cache->started)
        cache->is_unsure = true;
}

void cache_note_output(struct cache *cache, const char *path)
{
    note(cache, path);
}

void cache_save(const struct cache *cache, const char *path, json_t *result)
{
    if (cache->is_unsure)
        return;
    json_t *saved = json_pack("{sO sO}", "files", cache->files, "result", result);
    char *text = json_dumps(saved, JSON_COMPACT);
    if (text)
        file_replace(path, slice_of(text), 0644);
    free(text);
    json_decref(saved);
}

static bool is_unchanged(const char *path, const json_t *saved)
{
    char state[STATE_SIZE];
    describe(path, state);
    return json_is_string(saved) && strcmp(state, json_string_value(saved)) == 0;
}

json_t *cache_load(const char *path)
{
    json_t *saved = json_load_file(path, 0, NULL);
    json_t *result = json_object_get(saved, "result"), *state;
    const char *file;
    json_object_foreach (json_object_get(saved, "files"), file, state) {
        if (!is_unchanged(file, state))
            result = NULL;
    }
    json_incref(result);
    json_decref(saved);
    return result;
}
