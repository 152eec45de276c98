/* The local certificate authority, which vouches for intercepted hosts to local clients. */
#pragma once

#include <openssl/types.h>
#include <time.h>

#include "base/problem.h"
#include "tls/acceptor.h"

struct ca;

/*
 * `cert_file` holds the CA's certificate, and may go on with those above it, up to the root.
 * NULL if a file is unreadable, the two don't match, it is no CA, or it is not valid today. The
 * problem names "cert_file" or "key_file" first, whichever is at fault.
 */
struct ca *ca_load(const char *cert_file, const char *key_file, struct problem *);
/* NULL is ignored. Connections made by ca_accept() outlive it. */
void ca_free(struct ca *);

/* Whether the name constraints allow a host, or every host of "*.SUFFIX" or of "*". */
bool ca_covers(const struct ca *, const char *host_pattern);

/* When the first of its certificates expires, the root included. */
time_t ca_expiry(const struct ca *);
/* A month before that. */
time_t ca_warning_time(const struct ca *);
/* Whether the warning time has come. If so, `warning` says what expires when, and what to do. */
bool ca_expires_soon(const struct ca *, struct problem *warning);

/* What apps must trust, as PEM: the root, or the certificate nearest to it that the file holds. */
const char *ca_certificate_pem(const struct ca *);
/* Tells one signing certificate from another, also under the same root. */
const char *ca_fingerprint(const struct ca *);

/*
 * The server side of a new TLS connection, for stream_accept_tls(). It presents a short-lived
 * certificate for `host` and offers only HTTP/1 by ALPN. NULL if the CA can't vouch for it.
 */
struct tls_acceptor *ca_accept(struct ca *, const char *host, struct problem *);
