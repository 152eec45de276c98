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
    SSL_CTX *contexts[2]; /* by whether the terms are old */
    EVP_PKEY *ec_key;     /* one for every such leaf; it never leaves memory */

    pthread_mutex_t lock;
    struct leaf *leaves[2]; /* by whether the key is RSA; then by host, least recently used first */
};

/* It holds a reference to the server, and one to the key. */
struct acceptor {
    struct tls_acceptor base;
    struct ca_server *server;
    struct tls_terms terms;
    EVP_PKEY *key;
    char host[];
};

/* Leaves. These run on any thread. */

static void leaf_free(struct leaf *leaf)
{
    if (leaf)
        X509_free(leaf->certificate);
    free(leaf);
}

static struct leaf *take_leaf(struct leaf **leaves, struct leaf *leaf)
{
    if (!leaf)
        return NULL;
    HASH_DEL(*leaves, leaf);
    assert(*leaves != leaf);
    return leaf;
}

static struct leaf *take_leaf_for(struct leaf **leaves, const char *host)
{
    struct leaf *leaf;
    HASH_FIND_STR(*leaves, host, leaf);
    return take_leaf(leaves, leaf);
}

static struct leaf *leaf_new(const struct issuer *issuer, EVP_PKEY *key, const char *host)
{
    X509 *made = certificate_for_host(issuer, key, host, LEAF_LIFETIME);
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
static X509 *certificate_for(const struct acceptor *acceptor)
{
    struct ca_server *server = acceptor->server;
    struct leaf **leaves = &server->leaves[acceptor->terms.rsa];
    const char *host = acceptor->host;
    pthread_mutex_lock(&server->lock);
    struct leaf *leaf = take_leaf_for(leaves, host);
    if (!leaf || !is_fresh(leaf)) {
        pthread_mutex_unlock(&server->lock);
        leaf_free(leaf);
        leaf = leaf_new(&server->issuer, acceptor->key, host);
        if (!leaf)
            return NULL;
        pthread_mutex_lock(&server->lock);
        /* Another thread may have signed one meanwhile. */
        leaf_free(take_leaf_for(leaves, host));
    }
    if (HASH_COUNT(*leaves) == MAX_LEAVES)
        leaf_free(take_leaf(leaves, *leaves));
    HASH_ADD_KEYPTR(hh, *leaves, leaf->host, strlen(leaf->host), leaf);
    X509 *certificate = leaf->certificate;
    X509_up_ref(certificate);
    pthread_mutex_unlock(&server->lock);
    return certificate;
}

/* Connections */

static int present_certificate(SSL *ssl, void *context)
{
    const struct acceptor *acceptor = context;
    X509 *certificate = certificate_for(acceptor);
    bool presented = certificate && SSL_use_certificate(ssl, certificate) &&
                     (!acceptor->terms.rsa || SSL_use_PrivateKey(ssl, acceptor->key));
    X509_free(certificate);
    return presented;
}

static SSL *accept_connection(struct tls_acceptor *base)
{
    struct acceptor *acceptor = CONTAINER_OF(base, struct acceptor, base);
    SSL *ssl = must_exist(SSL_new(acceptor->server->contexts[acceptor->terms.old]));
    SSL_set_app_data(ssl, acceptor);
    SSL_set_accept_state(ssl);
    SSL_set_cert_cb(ssl, present_certificate, acceptor);
    return ssl;
}

static void release_acceptor(struct tls_acceptor *base)
{
    struct acceptor *acceptor = CONTAINER_OF(base, struct acceptor, base);
    ca_server_release(acceptor->server);
    EVP_PKEY_free(acceptor->key);
    free(acceptor);
}

struct tls_acceptor *ca_server_accept(struct ca_server *server, const char *host,
                                      const struct tls_terms *terms, EVP_PKEY *rsa_key)
{
    size_t host_size = strlen(host) + 1;
    struct acceptor *acceptor = xmalloc(sizeof(*acceptor) + host_size);
    *acceptor = (struct acceptor){.base = {accept_connection, release_acceptor},
                                  .server = server,
                                  .terms = *terms,
                                  .key = terms->rsa ? rsa_key : server->ec_key};
    EVP_PKEY_up_ref(acceptor->key);
    memcpy(acceptor->host, host, host_size);
    server->references++;
    return &acceptor->base;
}

/* The server */

static int select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
    (void)offered, (void)offered_len, (void)unused;
    const struct acceptor *acceptor = SSL_get_app_data(ssl);
    if (!acceptor->terms.protocol)
        return SSL_TLSEXT_ERR_NOACK;
    *chosen = (const unsigned char *)acceptor->terms.protocol;
    *chosen_len = (unsigned char)strlen(acceptor->terms.protocol);
    return SSL_TLSEXT_ERR_OK;
}

static bool add_context(struct ca_server *server, bool old, const STACK_OF(X509) * chain)
{
    SSL_CTX *context = server->contexts[old] = terms_context_new(old);
    if (!context || !SSL_CTX_use_PrivateKey(context, server->ec_key))
        return false;
    SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
    /*
     * Clients have a root already, but need to be sent an intermediate. SSL_CTX_add1_chain_cert()
     * won't do: before a leaf is set, it files the chain under RSA keys.
     */
    for (int i = 0; i < sk_X509_num(chain); i++) {
        X509 *link = sk_X509_value(chain, i);
        if (!certificate_is_root(link) && X509_up_ref(link))
            SSL_CTX_add_extra_chain_cert(context, link);
    }
    return true;
}

struct ca_server *ca_server_new(const STACK_OF(X509) * chain, EVP_PKEY *key,
                                struct problem *problem)
{
    struct ca_server *server = xmalloc(sizeof(*server));
    *server = (struct ca_server){.references = 1,
                                 .issuer = {sk_X509_value(chain, 0), key},
                                 .ec_key = certificate_ec_key_new()};
    pthread_mutex_init(&server->lock, NULL);
    X509_up_ref(server->issuer.certificate);
    EVP_PKEY_up_ref(key);
    if (!server->ec_key || !add_context(server, false, chain) ||
        !add_context(server, true, chain)) {
        fail(problem, "OpenSSL can't serve TLS; check openssl.cnf: %s", tls_take_error());
        ca_server_release(server);
        return NULL;
    }
    return server;
}

const SSL_CTX *ca_server_context(const struct ca_server *server, bool old)
{
    return server->contexts[old];
}

void ca_server_release(struct ca_server *server)
{
    if (!server || --server->references > 0)
        return;
    for (size_t i = 0; i < COUNT_OF(server->leaves); i++) {
        while (server->leaves[i])
            leaf_free(take_leaf(&server->leaves[i], server->leaves[i]));
    }
    for (size_t i = 0; i < COUNT_OF(server->contexts); i++)
        SSL_CTX_free(server->contexts[i]);
    pthread_mutex_destroy(&server->lock);
    EVP_PKEY_free(server->ec_key);
    EVP_PKEY_free(server->issuer.key);
    X509_free(server->issuer.certificate);
    free(server);
}
