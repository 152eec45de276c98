/* The server side of intercepted TLS, and the certificates that it has been issued. */
#pragma once

#include <openssl/x509.h>

#include "base/problem.h"
#include "ca/terms.h"
#include "tls/acceptor.h"

/*
 * `chain` starts with the CA's certificate, whose key is `key`. It takes references of its own.
 * NULL if OpenSSL, as this system configures it, can't serve TLS.
 */
struct ca_server *ca_server_new(const STACK_OF(X509) * chain, EVP_PKEY *key, struct problem *);
/* NULL is ignored. It lives on until its last connection is freed. */
void ca_server_release(struct ca_server *);

const SSL_CTX *ca_server_context(const struct ca_server *, bool old);

/* As ca_accept(). The certificate is found or signed during the handshake, on its thread. */
struct tls_acceptor *ca_server_accept(struct ca_server *, const char *host,
                                      const struct tls_terms *, EVP_PKEY *rsa_key);
