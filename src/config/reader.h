/* Fills in a snapshot from a YAML tree, as the tables of keys direct. */
#pragma once

#include "config/config.h"
#include "config/document.h"
#include "config/keys.h"

struct reader {
    struct config *config;
    struct report report;
    const char *folder; /* where relative paths start */
    bool is_file;       /* whether positions are recorded */
};

/* Gives every field its built-in default. */
void read_initial_values(struct config *);

/* Reads the root of a document. With `only`, that top-level key is all that it looks at. */
bool read_root(const struct reader *, const struct node *root, const struct key *only);

/* Reads the value of one key into the struct at `base`. */
bool read_key(const struct reader *, const struct key *, const struct node *, void *base);
