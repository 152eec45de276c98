/* The certificates of interception: the local CA's own, and those that it issues for hosts. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "http/url.h"

#define DAY_SECONDS ((time_t)24 * 60 * 60)

struct issuer {
    X509 *certificate;
    EVP_PKEY *key;
};

/* A P-256 key: every client takes one, and it signs in microseconds. */
EVP_PKEY *certificate_key_new(void);

/*
 * A self-signed CA that can vouch only for TLS servers at these hosts, each a name, an address or
 * "*.SUFFIX". X.509 has no way to leave out the subdomains of a name. NULL if signing fails.
 */
X509 *certificate_for_ca(EVP_PKEY *, const struct endpoint *hosts, size_t count, time_t lifetime);

/* A server certificate for a name or address. NULL if signing fails. */
X509 *certificate_for_host(const struct issuer *, EVP_PKEY *, const char *host, time_t lifetime);

/* Whether a CA's name constraints allow a host, or every host of "*.SUFFIX" or of "*". */
bool certificate_permits(const X509 *ca, const char *host_pattern);
