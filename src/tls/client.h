/* The client side of TLS: names, ALPN and session resumption. */
#pragma once

#include <openssl/ssl.h>

#include "base/failure.h"
#include "tls/context.h"

#define TLS_SESSIONS 4

/*
 * Sessions to resume, for one server name under one context: resumption skips verification, so two
 * routes never share them. Zeroed is empty.
 */
struct tls_sessions {
    SSL_SESSION *newest_last[TLS_SESSIONS];
    unsigned count;
};

enum alpn_offer {
    ALPN_HTTP1,
    ALPN_EITHER,
    ALPN_HTTP2,
};

/* Once for each context, before any thread can be using it. */
void tls_client_configure(SSL_CTX *);

/*
 * A connection with no BIO yet, that verifies `server_name`. It resumes a session from `sessions`
 * (which may be NULL), and adds to them until it is freed or tls_client_keep_no_sessions().
 */
SSL *tls_client_new(struct tls_context *, const char *server_name, enum alpn_offer,
                    struct tls_sessions *sessions);
/* The stream calls this, on the loop, when the handshake has succeeded. */
void tls_client_established(SSL *);
void tls_client_keep_no_sessions(SSL *);
/*
 * After a failed handshake: whether an old session was in play. Some servers fail the handshake
 * when they can't resume, so clear the sessions and try once more.
 */
bool tls_client_offered_session(const SSL *);
/* In the handshake, or since. */
bool tls_client_was_asked_for_certificate(SSL *);
bool tls_client_chose_http2(const SSL *);

void tls_sessions_clear(struct tls_sessions *);

/* Sends the name, unless it is an IP address, and has the certificate checked against it. */
void tls_client_expect_name(SSL *, const char *name);
