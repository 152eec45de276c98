#include "tls/system_roots.h"

#include <openssl/err.h>
#include <openssl/x509.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

#define USUAL_FOLDER "/etc/ssl/certs"

static const char *const usual_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Alpine, Arch */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* RHEL and its kin */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",
};

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

const char *system_roots_bundle(void)
{
    const char *own = X509_get_default_cert_file();
    for (size_t i = 0; !exists(own) && i < COUNT_OF(usual_bundles); i++) {
        if (exists(usual_bundles[i]))
            return usual_bundles[i];
    }
    return own;
}

bool system_roots_load(X509_STORE *store)
{
    if (!X509_STORE_set_default_paths(store))
        return false;
    /* As with the defaults, it is no error if these hold nothing. */
    if (!getenv(X509_get_default_cert_file_env()) && !exists(X509_get_default_cert_file()))
        X509_STORE_load_file(store, system_roots_bundle());
    if (!getenv(X509_get_default_cert_dir_env()) && !exists(X509_get_default_cert_dir()))
        X509_STORE_load_path(store, USUAL_FOLDER);
    ERR_clear_error();
    return true;
}
