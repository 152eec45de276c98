/* What keepwarm trusts and presents as a TLS client. Shared, and counted by reference. */
#pragma once

#include <openssl/types.h>

#include "base/problem.h"

struct tls_settings {
    bool verify;
    char *ca_file;   /* NULL for the system's trust store */
    char *cert_file; /* NULL for no client certificate */
    char *key_file;
    int min_version; /* TLS1_2_VERSION and the like */
};

/* A digest of the settings and of what their files hold. Equal ones can share a context. */
struct tls_identity {
    unsigned char digest[32];
};

struct tls_context {
    SSL_CTX *ssl;
    struct tls_identity identity;
    unsigned references;
};

/* Reads the files; false if one can't be read. */
bool tls_identify(struct tls_identity *, const struct tls_settings *, struct problem *);

/* NULL if a file is unusable. The system's trust store takes tens of milliseconds to load. */
struct tls_context *tls_context_new(const struct tls_settings *, const struct tls_identity *,
                                    struct problem *);
struct tls_context *tls_context_ref(struct tls_context *);
/* NULL is ignored. */
void tls_context_unref(struct tls_context *);

/* The reason for OpenSSL's first queued error. Empties the queue. */
const char *tls_take_error(void);
