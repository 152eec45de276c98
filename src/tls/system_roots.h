/*
 * Where this host keeps the roots that it trusts. That is OpenSSL's own default if it exists. The
 * OpenSSL of a portable binary knows no distribution, so the usual places come next.
 */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>

/* The file of roots, whatever SSL_CERT_FILE says. It need not exist. */
const char *system_roots_bundle(void);

/* Adds that file and the hashed folder, or what SSL_CERT_FILE and SSL_CERT_DIR name instead. */
bool system_roots_load(X509_STORE *);
