/* Every key of the file. These tables drive parsing, defaults and printing. */
#pragma once

#include "config/values.h"

enum key_shape {
    KEY_VALUE,    /* the field is one value */
    KEY_OPTIONAL, /* the field points to a value, or is NULL for `off` */
    KEY_LIST,     /* the field points to values, and the one at `count_offset` counts them */
    KEY_SECTION,  /* `keys` describes more fields of the struct that starts at `offset` */
    KEY_HOSTS,    /* the field is a struct dns_settings; `keys` describes one host's addresses */
    KEY_RULES,    /* `keys` describes each of the config's rules */
};

struct key {
    const char *name;
    enum key_shape shape;
    bool prints_one_alone; /* a list of one, or of none, is printed as a KEY_OPTIONAL is */
    /* It guards something, so with no value it is an error: what was meant may be stricter. */
    bool protects;
    const struct value_type *type;
    size_t offset, count_offset;
    const char *initial;    /* the default, as YAML; NULL leaves the field zeroed */
    const struct key *keys; /* ends with a zeroed one */
};

#define MAX_KEYS_IN_SECTION 48

/* Fields of struct config, in the order in which they are read. */
extern const struct key config_keys[];
/* Fields of struct rule: those that `defaults` has too. */
extern const struct key *const route_keys;

/* The key that `written` stands for, ignoring letter case, "-" and "_"; or NULL. */
const struct key *key_find(const struct key *keys, const char *written);

/* Words a problem for a key that is not among `keys`, with the likeliest cure. */
void key_explain_unknown(const struct key *keys, const char *written, struct problem *);
