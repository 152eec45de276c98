/*
 * Reads the PEM files of a CA. `role` names the file in a problem, as in "the CA's cert_file".
 */
#pragma once

#include <openssl/x509.h>

#include "base/problem.h"

/*
 * The file's first certificate, which must be a CA's, then the one that signed it, and so on as far
 * as the file goes. Other certificates are left out. For ca_chain_free(); NULL on failure.
 */
STACK_OF(X509) * ca_read_chain(const char *role, const char *path, struct problem *);
/* NULL is ignored. */
void ca_chain_free(STACK_OF(X509) *);

/* The unencrypted private key of `certificate`, or NULL. */
EVP_PKEY *ca_read_key(const char *role, const char *path, const X509 *certificate,
                      struct problem *);
