/* The files of certificates and keys that TLS settings name. `key` is the setting's name. */
#pragma once

#include <openssl/types.h>

#include "base/problem.h"

/* Adds the file's content to a digest. False if it can't be read. */
bool tls_file_digest(EVP_MD_CTX *, const char *key, const char *path, struct problem *);

/*
 * For a file that OpenSSL refused: if it is in a known format that keepwarm does not read, the
 * problem names the format and the command that converts it. Otherwise the problem is unchanged.
 */
void tls_file_explain_format(const char *key, const char *path, struct problem *);
