/* A certificate and its key, kept as NAME.pem and NAME.key in one folder. */
#pragma once

#include "base/problem.h"
#include "ca/certificate.h"

struct ca_folder {
    char *cert, *key; /* absolute paths */
};

/* Makes the folder if it is missing. A zeroed or failed one may be cleared too. */
bool ca_folder_open(struct ca_folder *, const char *dir, const char *name, struct problem *);
void ca_folder_clear(struct ca_folder *);

/* Whether neither file exists. */
bool ca_folder_is_empty(const struct ca_folder *);

/* Writes both files or neither, and overwrites nothing. `root`, unless NULL, follows in NAME.pem.
 */
bool ca_folder_create(const struct ca_folder *, const struct issuer *, const X509 *root,
                      struct problem *);

/*
 * The same for files that exist. Each keeps its owner, group, mode and ACL. Both are on disk in
 * full before either takes its name, so a reader never finds part of a file.
 */
bool ca_folder_replace(const struct ca_folder *, const struct issuer *, const X509 *root,
                       struct problem *);
