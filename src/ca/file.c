#include "ca/file.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "ca/certificate.h"

static FILE *open_pem(const char *role, const char *path, struct problem *problem)
{
    /* Opening a pipe would block the loop, and a device may never end. */
    struct stat status;
    bool is_special = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    FILE *file = is_special ? NULL : fopen(path, "re");
    if (!file)
        fail(problem, "cannot read %s %s: %s", role, path,
             is_special ? "not a regular file" : strerror(errno));
    return file;
}

static X509 *take_signer(STACK_OF(X509) * candidates, X509 *certificate)
{
    for (int i = 0; !certificate_is_root(certificate) && i < sk_X509_num(candidates); i++) {
        if (certificate_signed_by(certificate, sk_X509_value(candidates, i)))
            return sk_X509_delete(candidates, i);
    }
    return NULL;
}

STACK_OF(X509) * ca_read_chain(const char *role, const char *path, struct problem *problem)
{
    FILE *file = open_pem(role, path, problem);
    if (!file)
        return NULL;
    STACK_OF(X509) *all = must_exist(sk_X509_new_null());
    for (X509 *next; (next = PEM_read_X509(file, NULL, NULL, ""));)
        sk_X509_push(all, next);
    (void)fclose(file);
    STACK_OF(X509) *chain = must_exist(sk_X509_new_null());
    for (X509 *link = sk_X509_shift(all); link; link = take_signer(all, link))
        sk_X509_push(chain, link);
    ca_chain_free(all);
    ERR_clear_error();

    if (sk_X509_num(chain) == 0)
        fail(problem, "%s %s holds no PEM certificate", role, path);
    else if (!X509_check_ca(sk_X509_value(chain, 0)))
        fail(problem, "%s %s is not a CA certificate; make one with 'keepwarm ca init'", role,
             path);
    else
        return chain;
    ca_chain_free(chain);
    return NULL;
}

void ca_chain_free(STACK_OF(X509) * chain)
{
    sk_X509_pop_free(chain, X509_free);
}

EVP_PKEY *ca_read_key(const char *role, const char *path, const X509 *certificate,
                      struct problem *problem)
{
    FILE *file = open_pem(role, path, problem);
    if (!file)
        return NULL;
    /* An empty passphrase, or OpenSSL would ask for one on the terminal. */
    EVP_PKEY *key = PEM_read_PrivateKey(file, NULL, NULL, "");
    (void)fclose(file);
    if (key && X509_check_private_key(certificate, key))
        return key;
    fail(problem, "%s %s %s", role, path,
         key ? "does not match its certificate" : "holds no unencrypted PEM key");
    EVP_PKEY_free(key);
    ERR_clear_error();
    return NULL;
}
