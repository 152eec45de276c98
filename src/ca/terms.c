#include "ca/terms.h"

#include <openssl/ssl.h>

#include "base/memory.h"

/* IANA's numbers. Before TLS 1.3, a signature's code is its hash and then its kind of key. */
enum {
    GROUP_P256 = 23,
    GROUP_P384 = 24,
    GROUP_P521 = 25,
    GROUP_X25519 = 29
};
enum {
    HASH_SHA1 = 2,
    HASH_SHA256 = 4,
    HASH_SHA512 = 6
};
enum {
    SIGNED_BY_RSA = 1,
    SIGNED_BY_ECDSA = 3
};
enum {
    RSA_PSS_SHA256 = 0x0804,
    RSA_PSS_SHA512 = 0x0806
};

static void prefer_what_is_cheap(SSL_CTX *context)
{
    /* Asking a client for another key share costs far less than taking up its P-384. */
    (void)SSL_CTX_set1_groups_list(context, "X25519:P-256");
    /* A handshake hashes a lot, and processors have instructions for SHA-256 but not SHA-384. */
    (void)SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:"
                                            "TLS_AES_256_GCM_SHA384");
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    /* The clients are short-lived processes, which have nowhere to keep a session. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
}

static void admit_old_clients(SSL_CTX *context)
{
    /* OpenSSL 3 speaks the older versions only at level 0. */
    SSL_CTX_set_security_level(context, 0);
    SSL_CTX_set_min_proto_version(context, TLS1_VERSION);
    (void)SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384:P-521");
    (void)SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE:kRSA+AESGCM:kRSA:!aNULL:!eNULL");
    /* Some of them take an empty record for the end of the stream. */
    SSL_CTX_set_options(context, SSL_OP_DONT_INSERT_EMPTY_FRAGMENTS);
}

SSL_CTX *terms_context_new(bool old)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    prefer_what_is_cheap(context);
    if (old)
        admit_old_clients(context);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    /* An idle client needs no record buffers. */
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    return context;
}

static bool lists_signature(const struct client_hello *hello, unsigned key, unsigned weakest_hash,
                            unsigned strongest_hash)
{
    for (unsigned hash = weakest_hash; hash <= strongest_hash; hash++) {
        if (hello_lists(&hello->signatures, (uint16_t)(hash << 8 | key)))
            return true;
    }
    return false;
}

static bool lists_rsa_pss(const struct client_hello *hello)
{
    for (unsigned code = RSA_PSS_SHA256; code <= RSA_PSS_SHA512; code++) {
        if (hello_lists(&hello->signatures, (uint16_t)code))
            return true;
    }
    return false;
}

static bool shares_signature(const struct tls_terms *terms, const struct client_hello *hello)
{
    if (hello->version == TLS1_3_VERSION)
        return terms->rsa ? lists_rsa_pss(hello)
                          : lists_signature(hello, SIGNED_BY_ECDSA, HASH_SHA256, HASH_SHA256);
    /* That means SHA-1. */
    if (hello->version < TLS1_2_VERSION || hello->signatures.count == 0)
        return terms->old;
    return (terms->rsa && lists_rsa_pss(hello)) ||
           lists_signature(hello, terms->rsa ? SIGNED_BY_RSA : SIGNED_BY_ECDSA,
                           terms->old ? HASH_SHA1 : HASH_SHA256, HASH_SHA512);
}

static bool shares_group(const struct tls_terms *terms, const struct client_hello *hello)
{
    const struct hello_codes *groups = &hello->groups;
    if (hello_lists(groups, GROUP_P256) || (groups->count == 0 && hello->version < TLS1_3_VERSION))
        return true;
    /* Before TLS 1.3, the list limits the curve of the certificate too. */
    if (!terms->rsa && hello->version < TLS1_3_VERSION)
        return false;
    return hello_lists(groups, GROUP_X25519) ||
           (terms->old && (hello_lists(groups, GROUP_P384) || hello_lists(groups, GROUP_P521)));
}

static bool is_usable(const SSL_CIPHER *cipher, const struct tls_terms *terms,
                      const struct client_hello *hello)
{
    int exchange = SSL_CIPHER_get_kx_nid(cipher);
    if (hello->version == TLS1_3_VERSION)
        return exchange == NID_kx_any && shares_group(terms, hello);
    if (SSL_CIPHER_get_auth_nid(cipher) != (terms->rsa ? NID_auth_rsa : NID_auth_ecdsa) ||
        (hello->version < TLS1_2_VERSION && strcmp(SSL_CIPHER_get_version(cipher), "TLSv1.2") == 0))
        return false;
    return exchange == NID_kx_rsa || (exchange == NID_kx_ecdhe && shares_group(terms, hello));
}

bool terms_suit(const struct tls_terms *terms, const SSL_CTX *context,
                const struct client_hello *hello)
{
    if (hello->version < (terms->old ? TLS1_VERSION : TLS1_2_VERSION) ||
        !shares_signature(terms, hello))
        return false;
    const STACK_OF(SSL_CIPHER) *ciphers = SSL_CTX_get_ciphers(context);
    for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); i++) {
        const SSL_CIPHER *cipher = sk_SSL_CIPHER_value(ciphers, i);
        if (hello_lists(&hello->ciphers, SSL_CIPHER_get_protocol_id(cipher)) &&
            is_usable(cipher, terms, hello))
            return true;
    }
    return false;
}

bool hello_knows_ecdsa(const struct client_hello *hello, const SSL_CTX *old_context)
{
    return lists_signature(hello, SIGNED_BY_ECDSA, HASH_SHA1, HASH_SHA512) ||
           terms_suit(&(struct tls_terms){.old = true}, old_context, hello);
}
