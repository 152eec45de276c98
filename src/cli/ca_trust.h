/* keepwarm ca trust: changes the system's trust store, through the distribution's own tool. */
#pragma once

#include <openssl/types.h>

#include "base/problem.h"

enum trust_flags {
    TRUST_REMOVE = 1,
    TRUST_QUIET = 2,
};

/* Adds or removes the root that `file` holds, and says so. Doing either twice is harmless. */
bool ca_trust(const char *file, unsigned flags, struct problem *);

/* What apps on this system trust, for X509_STORE_free(). */
X509_STORE *system_store_new(void);
/* Whether the first certificate in `file` leads to a root in that store. */
bool ca_is_trusted(const char *file);
