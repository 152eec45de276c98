#include "tls/client.h"

#include <limits.h>
#include <openssl/err.h>
#include <time.h>

#include "base/memory.h"
#include "base/slice.h"
#include "base/units.h"

static void drop_oldest(struct tls_sessions *sessions)
{
    SSL_SESSION_free(sessions->newest_last[0]);
    sessions->count--;
    for (unsigned i = 0; i < sessions->count; i++)
        sessions->newest_last[i] = sessions->newest_last[i + 1];
}

static time_t earlier_expiry(time_t limit, const X509 *certificate)
{
    struct tm parts;
    if (!certificate || !ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &parts))
        return limit;
    time_t expiry = timegm(&parts);
    return MIN(limit, expiry);
}

/*
 * Resumption checks no certificate, and each resumed session earns new tickets. So a session notes
 * when the first of its certificates expires, and OpenSSL copies that note to those that follow it.
 */
static void note_expiry(SSL *ssl)
{
    time_t expiry = earlier_expiry(LONG_MAX, SSL_get_certificate(ssl));
    STACK_OF(X509) *chain = SSL_get_verify_mode(ssl) ? SSL_get0_verified_chain(ssl) : NULL;
    for (int i = 0; i < sk_X509_num(chain); i++)
        expiry = earlier_expiry(expiry, sk_X509_value(chain, i));
    SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl), &expiry, sizeof(expiry));
}

static bool outlived_certificate(SSL_SESSION *session)
{
    void *expiry;
    size_t size;
    SSL_SESSION_get0_ticket_appdata(session, &expiry, &size);
    return size != sizeof(time_t) || time(NULL) >= *(time_t *)expiry;
}

static void keep(const SSL *ssl, const SSL_SESSION *session)
{
    struct tls_sessions *sessions = SSL_get_app_data(ssl);
    /* A copy, as OpenSSL spoils the original if its connection ends uncleanly. */
    SSL_SESSION *copy = sessions ? SSL_SESSION_dup(session) : NULL;
    if (!copy)
        return;
    if (sessions->count == TLS_SESSIONS)
        drop_oldest(sessions);
    sessions->newest_last[sessions->count++] = copy;
}

/* Before TLS 1.3, a session comes during the handshake, and so perhaps on another thread. */
static int on_new_session(SSL *ssl, SSL_SESSION *session)
{
    if (SSL_version(ssl) >= TLS1_3_VERSION)
        keep(ssl, session);
    return 0;
}

void tls_client_configure(SSL_CTX *context)
{
    SSL_CTX_set_session_cache_mode(context,
                                   SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL_STORE);
    SSL_CTX_sess_set_new_cb(context, on_new_session);
}

static void resume(SSL *ssl, struct tls_sessions *sessions)
{
    while (sessions->count > 0 && outlived_certificate(sessions->newest_last[sessions->count - 1]))
        SSL_SESSION_free(sessions->newest_last[--sessions->count]);
    if (sessions->count == 0)
        return;
    SSL_SESSION *newest = sessions->newest_last[sessions->count - 1];
    SSL_SESSION *copy = SSL_SESSION_dup(newest);
    SSL_set_session(ssl, copy);
    SSL_SESSION_free(copy);
    /* A TLS 1.3 ticket is meant for one use, but the last is worth trying again in a burst. */
    if (SSL_SESSION_get_protocol_version(newest) >= TLS1_3_VERSION && sessions->count > 1) {
        SSL_SESSION_free(newest);
        sessions->count--;
    }
}

static void offer_protocols(SSL *ssl, enum alpn_offer offer)
{
    static const char *const lists[] = {
        [ALPN_HTTP1] = "\x08http/1.1",
        [ALPN_EITHER] = "\x02h2\x08http/1.1",
        [ALPN_HTTP2] = "\x02h2",
    };
    SSL_set_alpn_protos(ssl, (const unsigned char *)lists[offer], (unsigned)strlen(lists[offer]));
}

static int refuse_any_name(int is_valid, X509_STORE_CTX *verification)
{
    (void)is_valid;
    X509_STORE_CTX_set_error(verification, X509_V_ERR_HOSTNAME_MISMATCH);
    return 0;
}

void tls_client_expect_name(SSL *ssl, const char *name)
{
    X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
    bool is_address = X509_VERIFY_PARAM_set1_ip_asc(expected, name);
    if (!is_address)
        SSL_set_tlsext_host_name(ssl, name);
    /* OpenSSL 4 refuses a name such as a-.test. With no name to check, any certificate passes. */
    if (!is_address && !X509_VERIFY_PARAM_set1_host(expected, name, 0))
        SSL_set_verify(ssl, SSL_get_verify_mode(ssl), refuse_any_name);
    ERR_clear_error();
}

SSL *tls_client_new(struct tls_context *context, const char *server_name, enum alpn_offer offer,
                    struct tls_sessions *sessions)
{
    SSL *ssl = must_exist(SSL_new(context->ssl));
    SSL_set_connect_state(ssl);
    tls_client_expect_name(ssl, server_name);
    offer_protocols(ssl, offer);
    /*
     * For a server that wants a certificate on some paths only. With none to give, this still
     * shows that it asked. HTTP/2 forbids it.
     */
    SSL_set_post_handshake_auth(ssl, offer != ALPN_HTTP2);
    SSL_set_app_data(ssl, sessions);
    if (sessions)
        resume(ssl, sessions);
    return ssl;
}

void tls_client_established(SSL *ssl)
{
    if (!SSL_session_reused(ssl))
        note_expiry(ssl);
    const SSL_SESSION *session = SSL_get_session(ssl);
    if (SSL_version(ssl) < TLS1_3_VERSION && SSL_SESSION_is_resumable(session))
        keep(ssl, session);
    /* HTTP/2 forbids asking for a certificate later, as it can't say for which request. */
    if (tls_client_chose_http2(ssl)) {
        SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
        SSL_certs_clear(ssl);
    }
}

void tls_client_keep_no_sessions(SSL *ssl)
{
    SSL_set_app_data(ssl, NULL);
}

bool tls_client_offered_session(const SSL *ssl)
{
    /* Before the server's certificate has come, only an old session can know it. */
    OSSL_HANDSHAKE_STATE state = SSL_get_state(ssl);
    bool at_hello = state == TLS_ST_CW_CLNT_HELLO || state == TLS_ST_CR_SRVR_HELLO;
    return SSL_session_reused(ssl) || (at_hello && SSL_get0_peer_certificate(ssl));
}

/* Only a request for a certificate tells a client of these. */
bool tls_client_was_asked_for_certificate(SSL *ssl)
{
    const unsigned char *types;
    return SSL_get_sigalgs(ssl, -1, NULL, NULL, NULL, NULL, NULL) > 0 ||
           SSL_get0_certificate_types(ssl, &types) > 0;
}

bool tls_client_chose_http2(const SSL *ssl)
{
    const unsigned char *protocol;
    unsigned len;
    SSL_get0_alpn_selected(ssl, &protocol, &len);
    return slice_equal((struct slice){(const char *)protocol, len}, SLICE("h2"));
}

void tls_sessions_clear(struct tls_sessions *sessions)
{
    while (sessions->count > 0)
        drop_oldest(sessions);
}
