/* The certificates of interception: a root's, the local CA's, and those that it issues for hosts.
 */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "base/endpoint.h"

#define DAY_SECONDS ((time_t)24 * 60 * 60)
#define DATE_TEXT_SIZE 32
#define FINGERPRINT_SIZE 65
#define RSA_BITS 2048
/* What a CA permits of a kind that none of its hosts is. No server can have these. */
#define NO_DNS_NAME "invalid"
#define NO_IPV4 "255.255.255.255"
#define NO_IPV6 "ffff::"

struct issuer {
    X509 *certificate;
    EVP_PKEY *key;
};

/* A P-256 key, for hosts: it signs a handshake in microseconds. NULL if OpenSSL has none. */
EVP_PKEY *certificate_ec_key_new(void);
/* Even the oldest clients can verify RSA. This can take a second. NULL if OpenSSL has none. */
EVP_PKEY *certificate_rsa_key_new(unsigned bits);

/* A root for the CAs of certificate_for_ca(), whatever their hosts. NULL if signing fails. */
X509 *certificate_for_root(EVP_PKEY *, time_t lifetime);

/*
 * A CA that can vouch only for TLS servers at these hosts, each a name, an address or "*.SUFFIX".
 * X.509 has no way to leave out the subdomains of a name. It is signed by `root`, and ends no later
 * than that does; or by itself, if `root` is NULL. NULL if signing fails.
 */
X509 *certificate_for_ca(const struct issuer *root, EVP_PKEY *, const struct endpoint *hosts,
                         size_t count, time_t lifetime);

/* A server certificate for a name or address. NULL if signing fails. */
X509 *certificate_for_host(const struct issuer *, EVP_PKEY *, const char *host, time_t lifetime);

/* Whether it names itself as its issuer. */
bool certificate_is_root(const X509 *);
bool certificate_signed_by(X509 *certificate, X509 *signer);

time_t certificate_start(const X509 *);
time_t certificate_end(const X509 *);
/* As in "2030-01-31 12:00 UTC". */
const char *date_format(time_t, char text[DATE_TEXT_SIZE]);

/* Its SHA-256, in hex. */
const char *certificate_fingerprint(const X509 *, char text[FINGERPRINT_SIZE]);
/* For the caller to free. */
char *certificate_to_pem(const X509 *);

/* Whether a CA's name constraints allow a host, or every host of "*.SUFFIX" or of "*". */
bool certificate_permits(const X509 *ca, const char *host_pattern);
/* The same, for constraints that are already decoded. NULL stands for none. */
bool constraints_permit(const NAME_CONSTRAINTS *, const char *host_pattern);
