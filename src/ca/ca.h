/* The local certificate authority, which vouches for intercepted hosts to local clients. */
#pragma once

#include <openssl/types.h>
#include <sys/types.h>
#include <time.h>

#include "base/problem.h"
#include "ca/terms.h"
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
/* Of that certificate, so a renewal under the same root keeps it. */
const char *ca_root_fingerprint(const struct ca *);

/* Whether it is valid today, and covers the host. */
bool ca_check_host(const struct ca *, const char *host, struct problem *);
/* False if the client seems to know only RSA, and the chain has another kind of key. */
bool ca_is_verifiable_by(const struct ca *, const struct client_hello *);
/* Whether this may be one of the programs in restarts.h. */
bool ca_is_unknown_to(const struct ca *, uid_t user, const struct client_hello *);
bool ca_can_serve(const struct ca *, const struct client_hello *, const struct tls_terms *);

/*
 * The server side of a new TLS connection, for stream_accept_tls(). It presents a short-lived
 * certificate for `host`. `rsa_key` is needed if the terms are RSA, and must always be the same.
 */
struct tls_acceptor *ca_accept(struct ca *, const char *host, const struct tls_terms *,
                               EVP_PKEY *rsa_key);
