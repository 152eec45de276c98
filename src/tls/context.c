#include "tls/context.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "base/units.h"
#include "tls/client.h"
#include "tls/file.h"
#include "tls/system_roots.h"

/* The roots that one ca_file holds, or the system's. */
struct trust {
    X509_STORE *store;
    struct tls_identity content;
    UT_hash_handle by_path, by_content;
    char path[]; /* empty for the system's */
};

/* Holds one reference. */
struct member {
    struct tls_context *context;
    UT_hash_handle hh;
};

struct tls_contexts {
    struct trust *by_path, *by_content;
    struct member *members;
};

const char *tls_take_error(void)
{
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "unknown TLS error";
}

/* Identities */

static EVP_MD_CTX *digest_begin(struct problem *problem)
{
    EVP_MD_CTX *digest = must_exist(EVP_MD_CTX_new());
    if (EVP_DigestInit(digest, EVP_sha256()))
        return digest;
    fail(problem, "OpenSSL is unusable; check openssl.cnf: %s", tls_take_error());
    EVP_MD_CTX_free(digest);
    return NULL;
}

static void digest_end(EVP_MD_CTX *digest, struct tls_identity *identity)
{
    EVP_DigestFinal(digest, identity->digest, NULL);
    EVP_MD_CTX_free(digest);
}

static bool identify_roots(struct tls_identity *identity, const char *ca_file,
                           struct problem *problem)
{
    EVP_MD_CTX *digest = digest_begin(problem);
    if (!digest)
        return false;
    /* So that a reload sees update-ca-certificates. The bundle need not exist. */
    const char *bundle = getenv(X509_get_default_cert_file_env());
    if (!ca_file)
        tls_file_digest(digest, "system", bundle ? bundle : system_roots_bundle(), problem);
    bool readable = !ca_file || tls_file_digest(digest, "ca_file", ca_file, problem);
    digest_end(digest, identity);
    return readable;
}

static bool identify(struct tls_identity *identity, const struct tls_settings *settings,
                     const struct trust *trust, struct problem *problem)
{
    EVP_MD_CTX *digest = digest_begin(problem);
    if (!digest)
        return false;
    int plain_settings[] = {settings->verify, settings->legacy, settings->min_version};
    EVP_DigestUpdate(digest, plain_settings, sizeof(plain_settings));
    if (trust)
        EVP_DigestUpdate(digest, &trust->content, sizeof(trust->content));
    bool readable = !settings->cert_file ||
                    (tls_file_digest(digest, "cert_file", settings->cert_file, problem) &&
                     tls_file_digest(digest, "key_file", settings->key_file, problem));
    digest_end(digest, identity);
    return readable;
}

/* Trust stores */

static X509_STORE *load_store(const char *ca_file, struct problem *problem)
{
    X509_STORE *store = must_exist(X509_STORE_new());
    if (ca_file ? X509_STORE_load_file(store, ca_file) : system_roots_load(store))
        return store;
    X509_STORE_free(store);
    if (!ca_file) {
        fail(problem, "cannot load the system's trust store: %s", tls_take_error());
        return NULL;
    }
    fail(problem, "ca_file %s holds no PEM certificate: %s", ca_file, tls_take_error());
    tls_file_explain_format("ca_file", ca_file, problem);
    return NULL;
}

/* A new reference to a store with that content, or NULL. */
static X509_STORE *share_store(const struct tls_contexts *set, const struct tls_identity *content)
{
    struct trust *same = NULL;
    if (set)
        HASH_FIND(by_content, set->by_content, content, sizeof(*content), same);
    return same && X509_STORE_up_ref(same->store) ? same->store : NULL;
}

static const struct trust *get_trust(struct tls_contexts *set, const struct tls_contexts *previous,
                                     const char *ca_file, struct problem *problem)
{
    const char *path = ca_file ? ca_file : "";
    size_t path_len = strlen(path);
    struct trust *trust;
    HASH_FIND(by_path, set->by_path, path, path_len, trust);
    if (trust)
        return trust;

    struct tls_identity content;
    if (!identify_roots(&content, ca_file, problem))
        return NULL;
    X509_STORE *store = share_store(set, &content);
    store = store ? store : share_store(previous, &content);
    store = store ? store : load_store(ca_file, problem);
    if (!store)
        return NULL;
    trust = xcalloc(1, sizeof(*trust) + path_len + 1);
    trust->store = store;
    trust->content = content;
    memcpy(trust->path, path, path_len);
    HASH_ADD_KEYPTR(by_path, set->by_path, trust->path, path_len, trust);
    HASH_ADD(by_content, set->by_content, content, sizeof(content), trust);
    return trust;
}

/* Contexts */

static void set_strictness(SSL_CTX *ssl, const struct tls_settings *settings)
{
    SSL_CTX_set_verify(ssl, settings->verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(ssl), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* Whatever the store holds is an anchor, an intermediate or a pinned leaf too, as in curl. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
    /* A new context has the policy of openssl.cnf. Only the rule itself may weaken that. */
    int min_version = settings->min_version;
    if (min_version == TLS_SYSTEM_VERSION)
        min_version = MAX((int)SSL_CTX_get_min_proto_version(ssl), TLS1_2_VERSION);
    SSL_CTX_set_min_proto_version(ssl, min_version);
    /* OpenSSL 3 speaks the older versions only at level 0. */
    if (settings->legacy || min_version < TLS1_2_VERSION)
        SSL_CTX_set_security_level(ssl, 0);
    if (settings->legacy) {
        SSL_CTX_set_options(ssl, SSL_OP_LEGACY_SERVER_CONNECT);
        /* A suite without authentication would skip the certificate. */
        (void)SSL_CTX_set_cipher_list(ssl, "ALL:!aNULL:!eNULL");
    }
}

static bool load_certificate(SSL_CTX *ssl, const char *path, struct problem *problem)
{
    if (SSL_CTX_use_certificate_chain_file(ssl, path))
        return true;
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (reason == SSL_R_EE_KEY_TOO_SMALL || reason == SSL_R_CA_KEY_TOO_SMALL ||
        reason == SSL_R_CA_MD_TOO_WEAK)
        return fail(problem, "cert_file %s is too weak: %s; replace it, or set tls.legacy", path,
                    tls_take_error());
    fail(problem, "cert_file %s holds no usable PEM certificate: %s", path, tls_take_error());
    tls_file_explain_format("cert_file", path, problem);
    return false;
}

static bool load_key(SSL_CTX *ssl, const struct tls_settings *settings, struct problem *problem)
{
    if (SSL_CTX_use_PrivateKey_file(ssl, settings->key_file, SSL_FILETYPE_PEM) &&
        SSL_CTX_check_private_key(ssl))
        return true;
    fail(problem, "key_file %s is not the unencrypted PEM key that matches %s: %s",
         settings->key_file, settings->cert_file, tls_take_error());
    tls_file_explain_format("key_file", settings->key_file, problem);
    return false;
}

static struct tls_context *context_new(const struct tls_settings *settings,
                                       const struct trust *trust,
                                       const struct tls_identity *identity, struct problem *problem)
{
    SSL_CTX *ssl = SSL_CTX_new(TLS_client_method());
    if (!ssl) {
        fail(problem, "OpenSSL is unusable; check openssl.cnf: %s", tls_take_error());
        return NULL;
    }
    tls_client_configure(ssl);
    set_strictness(ssl, settings);
    if (trust)
        SSL_CTX_set1_cert_store(ssl, trust->store);
    /* An empty passphrase, or OpenSSL would ask for one on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(ssl, "");
    if (settings->cert_file && !(load_certificate(ssl, settings->cert_file, problem) &&
                                 load_key(ssl, settings, problem))) {
        SSL_CTX_free(ssl);
        return NULL;
    }
    struct tls_context *context = xmalloc(sizeof(*context));
    *context = (struct tls_context){.ssl = ssl, .identity = *identity, .references = 1};
    return context;
}

struct tls_context *tls_context_ref(struct tls_context *context)
{
    context->references++;
    return context;
}

void tls_context_unref(struct tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    SSL_CTX_free(context->ssl);
    free(context);
}

/* The set */

struct tls_contexts *tls_contexts_new(void)
{
    return xcalloc(1, sizeof(struct tls_contexts));
}

void tls_contexts_free(struct tls_contexts *set)
{
    if (!set)
        return;
    struct member *member = set->members;
    struct trust *trust = set->by_path;
    HASH_CLEAR(hh, set->members);
    HASH_CLEAR(by_path, set->by_path);
    HASH_CLEAR(by_content, set->by_content);
    for (struct member *next; member; member = next) {
        next = member->hh.next;
        tls_context_unref(member->context);
        free(member);
    }
    for (struct trust *next; trust; trust = next) {
        next = trust->by_path.next;
        X509_STORE_free(trust->store);
        free(trust);
    }
    free(set);
}

static struct tls_context *find_context(const struct tls_contexts *set,
                                        const struct tls_identity *identity)
{
    struct member *member = NULL;
    if (set)
        HASH_FIND(hh, set->members, identity, sizeof(*identity), member);
    return member ? member->context : NULL;
}

struct tls_context *tls_contexts_get(struct tls_contexts *set, const struct tls_contexts *previous,
                                     const struct tls_settings *settings, struct problem *problem)
{
    const struct trust *trust = NULL;
    if ((settings->verify || settings->ca_file) &&
        !(trust = get_trust(set, previous, settings->ca_file, problem)))
        return NULL;
    struct tls_identity identity;
    if (!identify(&identity, settings, trust, problem))
        return NULL;
    struct tls_context *context = find_context(set, &identity);
    if (context)
        return context;
    context = find_context(previous, &identity);
    context = context ? tls_context_ref(context) : context_new(settings, trust, &identity, problem);
    if (!context)
        return NULL;
    struct member *member = xcalloc(1, sizeof(*member));
    member->context = context;
    HASH_ADD_KEYPTR(hh, set->members, &context->identity, sizeof(identity), member);
    return context;
}
