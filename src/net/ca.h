/* The local certificate authority, which vouches for intercepted hosts to local clients. */
#pragma once

#include <openssl/types.h>

#include "base/problem.h"

struct ca;

/*
 * NULL if a file is unreadable, the two don't match, it is no CA, or it is not valid today. The
 * problem names "cert_file" or "key_file" first, whichever is at fault.
 */
struct ca *ca_load(const char *cert_file, const char *key_file, struct problem *);
/* NULL is ignored. Connections made by ca_accept() outlive it. */
void ca_free(struct ca *);

/* Whether the name constraints allow a host, or every host of "*.SUFFIX" or of "*". */
bool ca_covers(const struct ca *, const char *host_pattern);

/* The certificate alone, as PEM. */
const char *ca_certificate_pem(const struct ca *);

/*
 * The server side of a new TLS connection, with no BIO yet, that presents a short-lived certificate
 * for `host` and offers only HTTP/1 by ALPN. NULL if the CA can't vouch for it.
 */
SSL *ca_accept(struct ca *, const char *host, struct problem *);
