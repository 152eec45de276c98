#include "net/tls_client.h"

#include "base/memory.h"
#include "net/address.h"

static void drop_oldest(struct tls_sessions *sessions)
{
    SSL_SESSION_free(sessions->newest_last[0]);
    sessions->count--;
    for (unsigned i = 0; i < sessions->count; i++)
        sessions->newest_last[i] = sessions->newest_last[i + 1];
}

static int keep_session(SSL *ssl, SSL_SESSION *session)
{
    struct tls_sessions *sessions = SSL_get_app_data(ssl);
    /* A copy, as OpenSSL spoils the original if its connection ends uncleanly. */
    SSL_SESSION *copy = sessions ? SSL_SESSION_dup(session) : NULL;
    if (!copy)
        return 0;
    if (sessions->count == TLS_SESSIONS)
        drop_oldest(sessions);
    sessions->newest_last[sessions->count++] = copy;
    return 0;
}

static void resume(SSL *ssl, struct tls_sessions *sessions)
{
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

SSL *tls_client_new(struct tls_context *context, const char *server_name, enum alpn_offer offer,
                    struct tls_sessions *sessions)
{
    SSL_CTX_set_session_cache_mode(context->ssl,
                                   SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL_STORE);
    SSL_CTX_sess_set_new_cb(context->ssl, keep_session);

    SSL *ssl = must_exist(SSL_new(context->ssl));
    SSL_set_connect_state(ssl);
    /* Without its name to check, any certificate would pass. */
    must_exist(SSL_set1_host(ssl, server_name) ? ssl : NULL);
    union address literal;
    if (!address_parse(&literal, server_name, 0))
        SSL_set_tlsext_host_name(ssl, server_name);
    offer_protocols(ssl, offer);
    SSL_set_app_data(ssl, sessions);
    if (sessions)
        resume(ssl, sessions);
    return ssl;
}

void tls_client_keep_no_sessions(SSL *ssl)
{
    SSL_set_app_data(ssl, NULL);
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
