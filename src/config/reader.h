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
    bool is_drop_in;
    /* Unless NULL: every key is checked, but only these values are read. It ends with NULL. */
    const struct key *const *wanted;
    const struct node *rules; /* the file's `upstreams`, or NULL; set by read_root() */
};

/* Gives every field its built-in default. */
void read_initial_values(struct config *);

/* Reads all of a document but its rules. With `only`, that top-level key is all that it reads. */
bool read_root(struct reader *, const struct node *root, const struct key *only);

/* Reads the rules of these files, in order, once read_root() has seen each. */
bool read_rules(const struct reader *files, size_t count);

/* Reads the value of one key into the struct at `base`. */
bool read_key(const struct reader *, const struct key *, const struct node *, void *base);
