#include "ca/server.h"

#include <assert.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <uthash.h>

#include "base/memory.h"
#include "ca/certificate.h"
#include "tls/context.h"

#define MAX_LEAVES 1024
#define LEAF_LIFETIME (7 * DAY_SECONDS)
#define LEAF_RENEWAL_AGE DAY_SECONDS

struct leaf {
    X509 *certificate;
    time_t issued;
    UT_hash_handle hh;
    char host[];
};

struct ca_server {
    unsigned references;
    struct issuer issuer;
    SSL_CTX *context;
    EVP_PKEY *leaf_key; /* one for every leaf; it never leaves memory */

    pthread_mutex_t lock;
    struct leaf *leaves; /* by host, least recently used first */
};

/* It holds a reference to the server. */
struct acceptor {
    struct tls_acceptor base;
    struct ca_server *server;
    char host[];
};

/* Leaves. These run on any thread. */

static void leaf_free(struct leaf *leaf)
{
    if (leaf)
        X509_free(leaf->certificate);
    free(leaf);
}

static struct leaf *take_leaf(struct ca_server *server, struct leaf *leaf)
{
    if (!leaf)
        return NULL;
    HASH_DEL(server->leaves, leaf);
    assert(server->leaves != leaf);
    return leaf;
}

static struct leaf *take_leaf_for(struct ca_server *server, const char *host)
{
    struct leaf *leaf;
    HASH_FIND_STR(server->leaves, host, leaf);
    return take_leaf(server, leaf);
}

static struct leaf *leaf_new(const struct ca_server *server, const char *host)
{
    X509 *made = certificate_for_host(&server->issuer, server->leaf_key, host, LEAF_LIFETIME);
    /* Only a certificate that was parsed keeps its encoding, which every handshake needs. */
    X509 *certificate = made ? X509_dup(made) : NULL;
    X509_free(made);
    if (!certificate)
        return NULL;
    /* This fills in what OpenSSL caches in a certificate, before other threads can see it. */
    X509_check_purpose(certificate, -1, 0);
    size_t host_size = strlen(host) + 1;
    struct leaf *leaf = xcalloc(1, sizeof(*leaf) + host_size);
    leaf->certificate = certificate;
    leaf->issued = time(NULL);
    memcpy(leaf->host, host, host_size);
    return leaf;
}

/* The age is negative if the clock has been set back. */
static bool is_fresh(const struct leaf *leaf)
{
    time_t age = time(NULL) - leaf->issued;
    return age >= 0 && age < LEAF_RENEWAL_AGE;
}

/* A reference for the caller, or NULL if signing fails. */
static X509 *certificate_for(struct ca_server *server, const char *host)
{
    pthread_mutex_lock(&server->lock);
    struct leaf *leaf = take_leaf_for(server, host);
    if (!leaf || !is_fresh(leaf)) {
        pthread_mutex_unlock(&server->lock);
        leaf_free(leaf);
        leaf = leaf_new(server, host);
        if (!leaf)
            return NULL;
        pthread_mutex_lock(&server->lock);
        /* Another thread may have signed one meanwhile. */
        leaf_free(take_leaf_for(server, host));
    }
    if (HASH_COUNT(server->leaves) == MAX_LEAVES)
        leaf_free(take_leaf(server, server->leaves));
    HASH_ADD_KEYPTR(hh, server->leaves, leaf->host, strlen(leaf->host), leaf);
    X509 *certificate = leaf->certificate;
    X509_up_ref(certificate);
    pthread_mutex_unlock(&server->lock);
    return certificate;
}

/* Connections */

static int present_certificate(SSL *ssl, void *context)
{
    const struct acceptor *acceptor = context;
    X509 *certificate = certificate_for(acceptor->server, acceptor->host);
    bool presented = certificate && SSL_use_certificate(ssl, certificate);
    X509_free(certificate);
    return presented;
}

static SSL *accept_connection(struct tls_acceptor *base)
{
    struct acceptor *acceptor = CONTAINER_OF(base, struct acceptor, base);
    SSL *ssl = must_exist(SSL_new(acceptor->server->context));
    SSL_set_accept_state(ssl);
    SSL_set_cert_cb(ssl, present_certificate, acceptor);
    return ssl;
}

static void release_acceptor(struct tls_acceptor *base)
{
    struct acceptor *acceptor = CONTAINER_OF(base, struct acceptor, base);
    ca_server_release(acceptor->server);
    free(acceptor);
}

struct tls_acceptor *ca_server_accept(struct ca_server *server, const char *host)
{
    size_t host_size = strlen(host) + 1;
    struct acceptor *acceptor = xmalloc(sizeof(*acceptor) + host_size);
    *acceptor = (struct acceptor){.base = {accept_connection, release_acceptor}, .server = server};
    memcpy(acceptor->host, host, host_size);
    server->references++;
    return &acceptor->base;
}

/* The server */

static int select_http1(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                        const unsigned char *offered, unsigned offered_len, void *unused)
{
    (void)ssl, (void)unused;
    static const unsigned char ours[] = "\x08http/1.1\x08http/1.0";
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len, ours,
                                        sizeof(ours) - 1, offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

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

static void configure(SSL_CTX *context, const STACK_OF(X509) * chain)
{
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    prefer_what_is_cheap(context);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    /* An idle client needs no record buffers. */
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, select_http1, NULL);
    /*
     * Clients have a root already, but need to be sent an intermediate. SSL_CTX_add1_chain_cert()
     * won't do: before a leaf is set, it files the chain under RSA keys.
     */
    for (int i = 0; i < sk_X509_num(chain); i++) {
        X509 *link = sk_X509_value(chain, i);
        if (!certificate_is_root(link) && X509_up_ref(link))
            SSL_CTX_add_extra_chain_cert(context, link);
    }
}

struct ca_server *ca_server_new(const STACK_OF(X509) * chain, EVP_PKEY *key,
                                struct problem *problem)
{
    struct ca_server *server = xmalloc(sizeof(*server));
    *server = (struct ca_server){.references = 1,
                                 .issuer = {sk_X509_value(chain, 0), key},
                                 .context = SSL_CTX_new(TLS_server_method()),
                                 .leaf_key = certificate_key_new()};
    pthread_mutex_init(&server->lock, NULL);
    X509_up_ref(server->issuer.certificate);
    EVP_PKEY_up_ref(key);
    if (!server->context || !server->leaf_key ||
        !SSL_CTX_use_PrivateKey(server->context, server->leaf_key)) {
        fail(problem, "OpenSSL can't serve TLS; check openssl.cnf: %s", tls_take_error());
        ca_server_release(server);
        return NULL;
    }
    configure(server->context, chain);
    return server;
}

void ca_server_release(struct ca_server *server)
{
    if (!server || --server->references > 0)
        return;
    while (server->leaves)
        leaf_free(take_leaf(server, server->leaves));
    pthread_mutex_destroy(&server->lock);
    EVP_PKEY_free(server->leaf_key);
    SSL_CTX_free(server->context);
    EVP_PKEY_free(server->issuer.key);
    X509_free(server->issuer.certificate);
    free(server);
}
