#include "net/ca.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <uthash.h>

#include "base/memory.h"
#include "net/ca_certificate.h"
#include "net/tls_context.h"

#define MAX_LEAVES 1024
#define LEAF_LIFETIME (7 * DAY_SECONDS)
#define LEAF_RENEWAL_AGE DAY_SECONDS

struct leaf {
    X509 *certificate;
    time_t issued;
    UT_hash_handle hh;
    char host[];
};

struct ca {
    struct issuer issuer;
    char *pem;
    SSL_CTX *server;
    EVP_PKEY *leaf_key;  /* one for every leaf; it never leaves memory */
    struct leaf *leaves; /* by host, least recently used first */
};

static FILE *open_pem(const char *key, const char *path, struct problem *problem)
{
    /* Opening a pipe would block the loop, and a device may never end. */
    struct stat status;
    bool is_special = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    FILE *file = is_special ? NULL : fopen(path, "re");
    if (!file)
        fail(problem, "cannot read the CA's %s %s: %s", key, path,
             is_special ? "not a regular file" : strerror(errno));
    return file;
}

static bool is_valid_today(const X509 *certificate, struct problem *problem)
{
    bool is_early = X509_cmp_current_time(X509_get0_notBefore(certificate)) >= 0;
    if (!is_early && X509_cmp_current_time(X509_get0_notAfter(certificate)) > 0)
        return true;
    struct tm limit = {0};
    char date[32];
    ASN1_TIME_to_tm((is_early ? X509_get0_notBefore : X509_get0_notAfter)(certificate), &limit);
    (void)strftime(date, sizeof(date), "%F %R UTC", &limit);
    if (is_early)
        return fail(problem, "is not valid until %s; check the clock", date);
    return fail(problem, "expired on %s; make a new one with 'keepwarm ca init'", date);
}

static bool load_certificate(struct issuer *issuer, const char *path, struct problem *problem)
{
    FILE *file = open_pem("cert_file", path, problem);
    if (!file)
        return false;
    issuer->certificate = PEM_read_X509(file, NULL, NULL, "");
    (void)fclose(file);
    if (!issuer->certificate)
        fail(problem, "holds no PEM certificate");
    else if (!X509_check_ca(issuer->certificate))
        fail(problem, "is not a CA certificate; make one with 'keepwarm ca init'");
    else if (is_valid_today(issuer->certificate, problem))
        return true;
    return fail(problem, "the CA's cert_file %s %s", path, problem->text);
}

static bool load_key(struct issuer *issuer, const char *path, struct problem *problem)
{
    FILE *file = open_pem("key_file", path, problem);
    if (!file)
        return false;
    /* An empty passphrase, or OpenSSL would ask for one on the terminal. */
    issuer->key = PEM_read_PrivateKey(file, NULL, NULL, "");
    (void)fclose(file);
    if (!issuer->key)
        return fail(problem, "the CA's key_file %s holds no unencrypted PEM key", path);
    return X509_check_private_key(issuer->certificate, issuer->key) ||
           fail(problem, "the CA's key_file %s does not match its certificate", path);
}

static char *to_pem(X509 *certificate)
{
    BIO *memory = must_exist(BIO_new(BIO_s_mem()));
    PEM_write_bio_X509(memory, certificate);
    char *bytes;
    long len = BIO_get_mem_data(memory, &bytes);
    char *pem = xstrndup(bytes, (size_t)len);
    BIO_free(memory);
    return pem;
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

static SSL_CTX *server_context_new(X509 *ca_certificate)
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
    /* Clients have a root already, but need to be sent an intermediate. */
    if (!(X509_get_extension_flags(ca_certificate) & EXFLAG_SS))
        SSL_CTX_add1_chain_cert(server, ca_certificate);
    return server;
}

struct ca *ca_load(const char *cert_file, const char *key_file, struct problem *problem)
{
    struct ca *ca = xcalloc(1, sizeof(*ca));
    if (!load_certificate(&ca->issuer, cert_file, problem) ||
        !load_key(&ca->issuer, key_file, problem)) {
        ERR_clear_error();
        ca_free(ca);
        return NULL;
    }
    ca->pem = to_pem(ca->issuer.certificate);
    ca->server = server_context_new(ca->issuer.certificate);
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
    X509_free(ca->issuer.certificate);
    free(ca);
}

bool ca_covers(const struct ca *ca, const char *host_pattern)
{
    return certificate_permits(ca->issuer.certificate, host_pattern);
}

const char *ca_certificate_pem(const struct ca *ca)
{
    return ca->pem;
}

static bool can_vouch(const struct ca *ca, const char *host, struct problem *problem)
{
    if (!is_valid_today(ca->issuer.certificate, problem))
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
