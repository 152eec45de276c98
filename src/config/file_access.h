/* Who can read a file, by the modes and POSIX ACLs of it and of the folders above it. */
#pragma once

#include "config/roster.h"

/* The same as a user whom no entry names, and who is in no group. */
#define STRANGER ((uid_t)-2)

struct file_access;

/*
 * Adds each user and group that matters to the roster, whose arena holds the result. NULL, which
 * allows nobody, if the file can't be looked at.
 */
const struct file_access *file_access_read(const char *path, struct roster *);

/* Root is a user like any other here. */
bool file_access_allows(const struct file_access *, const struct roster *, uid_t);
