/* Adds the daemon's CA to what each client trusts, and takes nothing away. */
#include <openssl/x509.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/units.h"
#include "cli/steering/steering.h"

#define MAX_BUNDLE_SIZE (16 * MIB)

/* Each of these replaces the system's roots. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE", /* OpenSSL, and so Python, Ruby and PHP; also Go */
    "CURL_CA_BUNDLE",       "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO",
    "PERL_LWP_SSL_CA_FILE", "AWS_CA_BUNDLE",
};

static bool read_text(const char *path, struct buf *text)
{
    return *path && file_read(path, MAX_BUNDLE_SIZE, text);
}

static void append_once(struct buf *text, const char *lines)
{
    struct slice had = buf_slice(text);
    if (!memmem(had.ptr, had.len, lines, strlen(lines)))
        buf_printf(text, "\n%s", lines);
}

void trust_bundle(const struct steering *steering, struct buf *bundle)
{
    /* Debian has OpenSSL's default as a folder, with the bundle inside. */
    char *in_folder = xasprintf("%s/ca-certificates.crt", X509_get_default_cert_dir());
    if (!read_text(inherited("SSL_CERT_FILE"), bundle) &&
        !read_text(X509_get_default_cert_file(), bundle))
        read_text(in_folder, bundle);
    free(in_folder);
    append_once(bundle, steering->ca_pem);
}

static const char *save_bundle(struct steering *steering, struct buf *bundle)
{
    append_once(bundle, steering->ca_pem);
    const char *path = steering_save(steering, "trust.pem", buf_slice(bundle), 0644);
    buf_clear(bundle);
    return path;
}

const char *trust_bundle_file(struct steering *steering)
{
    struct buf bundle = {0};
    trust_bundle(steering, &bundle);
    return save_bundle(steering, &bundle);
}

/* The user's own bundle and the CA, or else `otherwise`. The CA alone if that is NULL. */
static void steer_bundle(struct steering *steering, const char *variable, const char *otherwise)
{
    struct buf own = {0};
    bool has_own = read_text(inherited(variable), &own);
    steer(steering, variable, has_own || !otherwise ? save_bundle(steering, &own) : otherwise);
    buf_clear(&own);
}

/* wget reads no variable for trust, but one does name its system-wide settings. */
static void steer_wget(struct steering *steering, const char *bundle)
{
    const char *own = *inherited("SYSTEM_WGETRC") ? inherited("SYSTEM_WGETRC") : "/etc/wgetrc";
    struct stat status;
    bool is_secret = stat(own, &status) == 0 && !(status.st_mode & S_IROTH);
    struct buf settings = {0};
    read_text(own, &settings);
    append_once(&settings, arena_printf(&steering->arena, "ca_certificate = %s\n", bundle));
    steer(steering, "SYSTEM_WGETRC",
          steering_save(steering, "wgetrc", buf_slice(&settings), is_secret ? 0600 : 0644));
    buf_clear(&settings);
}

void steer_trust(struct steering *steering)
{
    const char *bundle = trust_bundle_file(steering);
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        steer_bundle(steering, bundle_variables[i], bundle);
    steer_bundle(steering, "NODE_EXTRA_CA_CERTS", NULL);
    steer_wget(steering, bundle);
}
