/*
 * The users and groups that bear on some files, each looked up once. Adding to it may wait for the
 * network, and only one thread may do so at a time.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <uthash.h>

#include "config/arena.h"

struct person {
    uid_t id;
    char *name; /* the number, for a user who has no name */
    UT_hash_handle hh;
};

/* Zeroed is empty. */
struct roster {
    struct person *people; /* a uthash table, in the order in which they were added */
    struct membership *memberships;
    bool has_everybody;
    struct arena arena;
};

void roster_add_user(struct roster *, uid_t);
/* Adds the group's members. Finding those adds every user that the database will list. */
void roster_add_group(struct roster *, gid_t);

/* For a group that has been added. */
bool roster_is_member(const struct roster *, uid_t, gid_t);

void roster_clear(struct roster *);
