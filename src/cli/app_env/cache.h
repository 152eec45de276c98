/*
 * Keeps a result between runs, for as long as the files that it came from stay as they were.
 * Parsing the system's roots and starting PHP take many times as long as the rest of `exec`.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <time.h>

struct cache {
    json_t *files; /* each path that the result depends on, and its state */
    time_t started;
    bool is_unsure; /* the result may depend on something else, so it is not kept */
};

void cache_init(struct cache *);
void cache_clear(struct cache *);

/* Notes a file or folder that the result comes from. It need not exist. */
void cache_note_input(struct cache *, const char *path);
/* Notes one that has just been written, and that the result names. */
void cache_note_output(struct cache *, const char *path);

/* A failure costs only time, so it is not reported. */
void cache_save(const struct cache *, const char *path, json_t *result);
/* The saved result for the caller to release, or NULL if there is none or a file has changed. */
json_t *cache_load(const char *path);
