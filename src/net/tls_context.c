#include "net/tls_context.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"

const char *tls_take_error(void)
{
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "unknown TLS error";
}

/* Returns NULL, or why the file can't be read. */
static const char *digest_file(EVP_MD_CTX *digest, const char *path)
{
    /* Opening a pipe would block the loop, and a device may never end. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return "not a regular file";
    FILE *file = fopen(path, "re");
    if (!file)
        return strerror(errno);
    char block[8192];
    for (size_t len; (len = fread(block, 1, sizeof(block), file)) > 0;)
        EVP_DigestUpdate(digest, block, len);
    (void)fclose(file);
    return NULL;
}

static bool digest_setting(EVP_MD_CTX *digest, const char *key, const char *path,
                           struct problem *problem)
{
    if (!path)
        return true;
    EVP_DigestUpdate(digest, key, strlen(key) + 1);
    const char *fault = digest_file(digest, path);
    return !fault || fail(problem, "cannot read %s %s: %s", key, path, fault);
}

bool tls_identify(struct tls_identity *identity, const struct tls_settings *settings,
                  struct problem *problem)
{
    EVP_MD_CTX *digest = must_exist(EVP_MD_CTX_new());
    EVP_DigestInit(digest, EVP_sha256());
    int plain_settings[] = {settings->verify, settings->min_version};
    EVP_DigestUpdate(digest, plain_settings, sizeof(plain_settings));
    if (settings->verify && !settings->ca_file) {
        /* So that a reload sees update-ca-certificates. The bundle need not exist. */
        const char *bundle = getenv(X509_get_default_cert_file_env());
        (void)digest_file(digest, bundle ? bundle : X509_get_default_cert_file());
    }
    bool readable = digest_setting(digest, "ca_file", settings->ca_file, problem) &&
                    digest_setting(digest, "cert_file", settings->cert_file, problem) &&
                    digest_setting(digest, "key_file", settings->key_file, problem);
    EVP_DigestFinal(digest, identity->digest, NULL);
    EVP_MD_CTX_free(digest);
    return readable;
}

static bool load_trust(SSL_CTX *ssl, const struct tls_settings *settings, struct problem *problem)
{
    SSL_CTX_set_verify(ssl, settings->verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (!settings->ca_file)
        return !settings->verify || SSL_CTX_set_default_verify_paths(ssl) ||
               fail(problem, "cannot load the system's trust store: %s", tls_take_error());
    /* Whatever the operator names is an anchor, an intermediate or a pinned leaf included. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
    return SSL_CTX_load_verify_file(ssl, settings->ca_file) ||
           fail(problem, "ca_file %s holds no PEM certificate: %s", settings->ca_file,
                tls_take_error());
}

static bool load_identity(SSL_CTX *ssl, const struct tls_settings *settings,
                          struct problem *problem)
{
    if (!settings->cert_file)
        return true;
    /* An empty passphrase, or OpenSSL would ask for one on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(ssl, "");
    if (!SSL_CTX_use_certificate_chain_file(ssl, settings->cert_file))
        return fail(problem, "cert_file %s holds no usable PEM certificate: %s",
                    settings->cert_file, tls_take_error());
    if (!SSL_CTX_use_PrivateKey_file(ssl, settings->key_file, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(ssl))
        return fail(problem, "key_file %s is not the unencrypted PEM key that matches %s: %s",
                    settings->key_file, settings->cert_file, tls_take_error());
    return true;
}

struct tls_context *tls_context_new(const struct tls_settings *settings,
                                    const struct tls_identity *identity, struct problem *problem)
{
    SSL_CTX *ssl = must_exist(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(ssl, settings->min_version);
    /* OpenSSL 3 speaks the older versions only at level 0. */
    if (settings->min_version < TLS1_2_VERSION)
        SSL_CTX_set_security_level(ssl, 0);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(ssl), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!load_trust(ssl, settings, problem) || !load_identity(ssl, settings, problem)) {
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
