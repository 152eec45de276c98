/*
 * A set of trusted certificates, in the order in which they were added. A user's trust file may
 * hold a key as well, so its bytes are never copied: only what parses as a certificate gets in.
 */
#pragma once

#include <openssl/x509.h>

#include "base/buf.h"
#include "cli/app_env/cache.h"
#include "config/arena.h"

typedef STACK_OF(X509) roots_t;

roots_t *roots_new(void);
void roots_free(roots_t *);

/* A new set of those that have the model's subject. */
roots_t *roots_named_as(const roots_t *, const X509 *model);
/* Puts them in an order that depends only on what they are. */
void roots_sort(roots_t *);

void roots_add(roots_t *, X509 *);
void roots_add_pem(roots_t *, struct slice pem);
void roots_add_all(roots_t *, const roots_t *others);
/* These two note what they read. False if the path is "" or isn't that kind of thing. */
bool roots_add_file(roots_t *, const char *path, struct cache *);
/* With `hashed_only`, just the files that OpenSSL would find, whose names are like 5ad8a5d6.0. */
bool roots_add_folder(roots_t *, const char *path, bool hashed_only, struct cache *);

/* Whether it comes with OpenSSL's own marks, which trust or distrust it for certain uses. */
bool root_has_marks(const X509 *);
void root_append_pem(struct buf *, X509 *);
struct slice roots_as_pem(struct arena *, const roots_t *);
