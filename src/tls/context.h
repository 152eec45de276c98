/* What keepwarm trusts and presents as a TLS client. Shared, and counted by reference. */
#pragma once

#include <openssl/types.h>

#include "base/problem.h"

/* As a min_version: MinProtocol in openssl.cnf, but at least TLS 1.2. */
#define TLS_SYSTEM_VERSION 0

struct tls_settings {
    bool verify;
    bool legacy;     /* allows small keys, old ciphers and no secure renegotiation */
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

/*
 * The contexts of one configuration. Equal settings share a context, and equal roots share a trust
 * store, as the system's takes tens of milliseconds and a megabyte to load. A set reads each file
 * of roots once, so make a new set to see a change.
 */
struct tls_contexts *tls_contexts_new(void);
/* NULL is ignored. A context that somebody else refers to lives on. */
void tls_contexts_free(struct tls_contexts *);
/*
 * The context for these settings, which the set owns. What has not changed is taken from
 * `previous`, which may be NULL. Returns NULL if a file is unusable; the problem then names that
 * file's key before any other.
 */
struct tls_context *tls_contexts_get(struct tls_contexts *, const struct tls_contexts *previous,
                                     const struct tls_settings *, struct problem *);

struct tls_context *tls_context_ref(struct tls_context *);
/* NULL is ignored. */
void tls_context_unref(struct tls_context *);

/* The reason for OpenSSL's first queued error. Empties the queue. */
const char *tls_take_error(void);
