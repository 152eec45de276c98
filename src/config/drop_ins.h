/* Finds the files that `include` names. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* The one that `keepwarm add` writes, and that nobody else may edit. */
#define ADD_DROP_IN "keepwarm-add.yaml"

struct drop_in {
    const char *path;
    const char *name; /* the path as messages show it; lives as long as the snapshot */
};

struct drop_ins {
    struct drop_in *files; /* each file once, in name order */
    size_t count;
};

/* `folder` is the main file's. The result lives in `scratch`. */
bool drop_ins_find(struct config *, const char *folder, struct arena *scratch,
                   const struct report *, struct drop_ins *);

/* Whether a pattern names this absolute path, which need not exist. */
bool drop_ins_cover(const struct config *, const char *folder, struct arena *scratch,
                    const char *path);

/* A number that changes when the main file, or a file that `include` names, does. */
uint64_t drop_ins_stamp(const struct config *, const char *folder, struct arena *scratch);
