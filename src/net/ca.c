#include "net/ca.h"

#include <assert.h>
#include <openssl/ssl.h>
#include <uthash.h>

#include "base/memory.h"
#include "net/ca_certificate.h"
#include "net/ca_file.h"
#include "net/tls_context.h"

#define MAX_LEAVES 1024
#define LEAF_LIFETIME (7 * DAY_SECONDS)
#define LEAF_RENEWAL_AGE DAY_SECONDS
#define EXPIRY_NOTICE (30 * DAY_SECONDS)

struct leaf {
    X509 *certificate;
    time_t issued;
    UT_hash_handle hh;
    char host[];
};

struct ca {
    STACK_OF(X509) * chain; /* from the issuer's certificate, which it owns, towards the root */
    struct issuer issuer;
    char *pem;
    char fingerprint[FINGERPRINT_SIZE];
    SSL_CTX *server;
    EVP_PKEY *leaf_key;  /* one for every leaf; it never leaves memory */
    struct leaf *leaves; /* by host, least recently used first */
};

static bool is_root_above(const struct ca *ca, X509 *link)
{
    return link != ca->issuer.certificate && certificate_is_root(link);
}

/* The end of a sentence about the CA, which says what is due and what to do about it. */
static bool explain_expiry(const struct ca *ca, X509 *link, struct problem *problem)
{
    char date[DATE_TEXT_SIZE];
    time_t end = certificate_end(link);
    const char *verb = end > time(NULL) ? "expires" : "expired";
    if (is_root_above(ca, link))
        return fail(problem,
                    "has a root that %s on %s; make a new one with 'keepwarm ca init --root', in "
                    "new folders, and have apps trust it",
                    verb, date_format(end, date));
    return fail(problem, "%s on %s; %s", verb, date_format(end, date),
                sk_X509_num(ca->chain) > 1 ? "renew it with 'keepwarm ca init --root', and reload"
                                           : "make a new one with 'keepwarm ca init'");
}

/* In a tie it is the one nearer the root, since renewing the other would not help. */
static X509 *first_to_expire(const struct ca *ca)
{
    X509 *first = ca->issuer.certificate;
    for (int i = 1; i < sk_X509_num(ca->chain); i++) {
        if (certificate_end(sk_X509_value(ca->chain, i)) <= certificate_end(first))
            first = sk_X509_value(ca->chain, i);
    }
    return first;
}

static bool is_valid_today(const struct ca *ca, struct problem *problem)
{
    for (int i = 0; i < sk_X509_num(ca->chain); i++) {
        char date[DATE_TEXT_SIZE];
        time_t start = certificate_start(sk_X509_value(ca->chain, i));
        if (start > time(NULL))
            return fail(problem, "is not valid until %s; check the clock",
                        date_format(start, date));
    }
    return ca_expiry(ca) > time(NULL) || explain_expiry(ca, first_to_expire(ca), problem);
}

static bool load_files(struct ca *ca, const char *cert_file, const char *key_file,
                       struct problem *problem)
{
    ca->chain = ca_read_chain("the CA's cert_file", cert_file, problem);
    if (!ca->chain)
        return false;
    ca->issuer.certificate = sk_X509_value(ca->chain, 0);
    if (!is_valid_today(ca, problem))
        return fail(problem, "the CA's cert_file %s %s", cert_file, problem->text);
    ca->issuer.key = ca_read_key("the CA's key_file", key_file, ca->issuer.certificate, problem);
    return ca->issuer.key != NULL;
}

static int select_http1(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                        const unsigned char *offered, unsigned offered_len, void *unused)
{
    (void)ssl, (void)unused;
    static const unsigned char ours[] = "\x08http/1.1\x08http/1.0";
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len, ours,
                                        sizeof(ours) - 1, offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *server_context_new(const STACK_OF(X509) * chain)
{
    SSL_CTX *server = must_exist(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_min_proto_version(server, TLS1_2_VERSION);
    /* Asking a client for another key share costs far less than taking up its P-384. */
    (void)SSL_CTX_set1_groups_list(server, "X25519:P-256");
    /* The clients are short-lived processes, which have nowhere to keep a session. */
    SSL_CTX_set_session_cache_mode(server, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(server, 0);
    SSL_CTX_set_options(server, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(server, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(server, select_http1, NULL);
    /*
     * Clients have a root already, but need to be sent an intermediate. SSL_CTX_add1_chain_cert()
     * won't do: before a leaf is set, it files the chain under RSA keys.
     */
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (!certificate_is_root(sk_X509_value(chain, i)))
            SSL_CTX_add_extra_chain_cert(server, must_exist(X509_dup(sk_X509_value(chain, i))));
    }
    return server;
}

struct ca *ca_load(const char *cert_file, const char *key_file, struct problem *problem)
{
    struct ca *ca = xcalloc(1, sizeof(*ca));
    if (!load_files(ca, cert_file, key_file, problem)) {
        ca_free(ca);
        return NULL;
    }
    ca->pem = certificate_to_pem(sk_X509_value(ca->chain, sk_X509_num(ca->chain) - 1));
    certificate_fingerprint(ca->issuer.certificate, ca->fingerprint);
    ca->server = server_context_new(ca->chain);
    ca->leaf_key = certificate_key_new();
    return ca;
}

static void leaf_free(struct leaf *leaf)
{
    if (leaf)
        X509_free(leaf->certificate);
    free(leaf);
}

static struct leaf *take_leaf(struct ca *ca, struct leaf *leaf)
{
    if (!leaf)
        return NULL;
    HASH_DEL(ca->leaves, leaf);
    assert(ca->leaves != leaf);
    return leaf;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    while (ca->leaves)
        leaf_free(take_leaf(ca, ca->leaves));
    EVP_PKEY_free(ca->leaf_key);
    SSL_CTX_free(ca->server);
    free(ca->pem);
    EVP_PKEY_free(ca->issuer.key);
    ca_chain_free(ca->chain);
    free(ca);
}

bool ca_covers(const struct ca *ca, const char *host_pattern)
{
    for (int i = 0; i < sk_X509_num(ca->chain); i++) {
        if (!certificate_permits(sk_X509_value(ca->chain, i), host_pattern))
            return false;
    }
    return true;
}

time_t ca_expiry(const struct ca *ca)
{
    return certificate_end(first_to_expire(ca));
}

time_t ca_warning_time(const struct ca *ca)
{
    return ca_expiry(ca) - EXPIRY_NOTICE;
}

bool ca_expires_soon(const struct ca *ca, struct problem *warning)
{
    if (time(NULL) < ca_warning_time(ca))
        return false;
    explain_expiry(ca, first_to_expire(ca), warning);
    fail(warning, "the CA %s", warning->text);
    return true;
}

const char *ca_certificate_pem(const struct ca *ca)
{
    return ca->pem;
}

const char *ca_fingerprint(const struct ca *ca)
{
    return ca->fingerprint;
}

static bool can_vouch(const struct ca *ca, const char *host, struct problem *problem)
{
    if (!is_valid_today(ca, problem))
        return fail(problem, "the CA %s", problem->text);
    return ca_covers(ca, host) || fail(problem, "the CA does not cover %s", host);
}

static struct leaf *leaf_new(const struct ca *ca, const char *host, struct problem *problem)
{
    X509 *certificate = certificate_for_host(&ca->issuer, ca->leaf_key, host, LEAF_LIFETIME);
    if (!certificate) {
        fail(problem, "cannot make a certificate for %s: %s", host, tls_take_error());
        return NULL;
    }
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

static const struct leaf *leaf_for(struct ca *ca, const char *host, struct problem *problem)
{
    struct leaf *leaf;
    HASH_FIND_STR(ca->leaves, host, leaf);
    if (!take_leaf(ca, leaf) || !is_fresh(leaf)) {
        leaf_free(leaf);
        leaf = leaf_new(ca, host, problem);
    }
    if (!leaf)
        return NULL;
    if (HASH_COUNT(ca->leaves) == MAX_LEAVES)
        leaf_free(take_leaf(ca, ca->leaves));
    HASH_ADD_KEYPTR(hh, ca->leaves, leaf->host, strlen(leaf->host), leaf);
    return leaf;
}

SSL *ca_accept(struct ca *ca, const char *host, struct problem *problem)
{
    const struct leaf *leaf = can_vouch(ca, host, problem) ? leaf_for(ca, host, problem) : NULL;
    if (!leaf)
        return NULL;
    SSL *ssl = must_exist(SSL_new(ca->server));
    SSL_set_accept_state(ssl);
    if (SSL_use_certificate(ssl, leaf->certificate) && SSL_use_PrivateKey(ssl, ca->leaf_key))
        return ssl;
    fail(problem, "cannot use the certificate for %s: %s", host, tls_take_error());
    SSL_free(ssl);
    return NULL;
}
