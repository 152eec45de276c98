/* The kinds of TLS that keepwarm serves to apps, and whether a hello can agree to one. */
#pragma once

#include <openssl/types.h>

#include "tls/hello.h"

struct tls_terms {
    /* Also TLS 1.0 and 1.1, SHA-1, more curves, and RSA. Only for bytes that stay on this host. */
    bool old;
    bool rsa;             /* the certificate's key, in place of P-256; only with `old` */
    const char *protocol; /* to select by ALPN, as a static string; or NULL */
};

/* A server's context with no key or certificate yet. NULL if OpenSSL can't make one. */
SSL_CTX *terms_context_new(bool old);

/* Whether a handshake would find all that it needs in common. `context` is the one for `terms`. */
bool terms_suit(const struct tls_terms *, const SSL_CTX *context, const struct client_hello *);

/* Whether the hello gives any sign that its client can verify an ECDSA signature. */
bool hello_knows_ecdsa(const struct client_hello *, const SSL_CTX *old_context);
