/* One YAML document as a tree of bounded size, with aliases and `<<` resolved. */
#pragma once

#include "base/slice.h"
#include "base/units.h"
#include "config/arena.h"
#include "config/report.h"

#define MAX_FILE_SIZE (4 * MIB)
#define MAX_VALUE_LEN 4096

enum node_kind {
    NODE_NULL,
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
};

/* An item of a list, or a key and value of a map. */
struct entry {
    const struct node *key; /* a scalar; NULL in a list */
    const struct node *value;
    const struct node *home; /* the map where it is written, which differs after a merge */
    struct entry *next;
};

struct node {
    enum node_kind kind;
    struct position at;
    const char *text; /* of a scalar; holds no NUL */
    /* A map's own entries come before merged ones, so the first of each key is the one in force. */
    struct entry *entries;
    size_t count;
};

/* What the documents parsed so far have used of the limits that they share. Zeroed is nothing. */
struct document_sizes {
    size_t written, expanded;
};

/* The root, which lives in the arena, or NULL on a fault. An empty document is a NODE_NULL. */
const struct node *document_parse(struct slice yaml, struct document_sizes *, struct arena *,
                                  const struct report *);
