#include "tls/file.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/units.h"

/* The system's roots are a quarter of a megabyte. */
#define LARGEST_FILE (64 * MIB)

/* Returns NULL, or why the file can't be read. */
static const char *read_whole(const char *path, struct buf *content)
{
    /* Opening a pipe would block the loop, and a device may never end. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return "not a regular file";
    if (!file_read(path, LARGEST_FILE, content))
        return strerror(errno);
    return buf_len(content) > LARGEST_FILE ? "larger than 64 MiB" : NULL;
}

/* It may have held a key. */
static void wipe(struct buf *content)
{
    if (content->data)
        OPENSSL_cleanse(content->data, content->end);
    buf_clear(content);
}

bool tls_file_digest(EVP_MD_CTX *digest, const char *key, const char *path, struct problem *problem)
{
    struct buf content = {0};
    const char *fault = read_whole(path, &content);
    EVP_DigestUpdate(digest, key, strlen(key) + 1);
    EVP_DigestUpdate(digest, buf_slice(&content).ptr, buf_len(&content));
    wipe(&content);
    return !fault || fail(problem, "cannot read %s %s: %s", key, path, fault);
}

static bool contains(struct slice bytes, const char *text)
{
    return memmem(bytes.ptr, bytes.len, text, strlen(text)) != NULL;
}

static bool is_der(struct slice bytes, const ASN1_ITEM *type)
{
    const unsigned char *start = (const unsigned char *)bytes.ptr;
    ASN1_VALUE *value = ASN1_item_d2i(NULL, &start, (long)bytes.len, type);
    ASN1_item_free(value, type);
    return value != NULL;
}

static bool is_der_key(struct slice bytes)
{
    const unsigned char *start = (const unsigned char *)bytes.ptr;
    EVP_PKEY *key = d2i_AutoPrivateKey(NULL, &start, (long)bytes.len);
    EVP_PKEY_free(key);
    return key || is_der(bytes, ASN1_ITEM_rptr(X509_SIG));
}

/* The command that converts it is `before`, the path, and `after`. */
struct format {
    const char *name, *before, *after;
};

static struct format format_of(struct slice bytes, const char *key)
{
    bool is_ca_file = strcmp(key, "ca_file") == 0;
    if (is_der(bytes, ASN1_ITEM_rptr(PKCS12)))
        return (struct format){"PKCS#12, not PEM", "openssl pkcs12 -in",
                               /* Windows and old Java export with RC2, which needs -legacy. */
                               is_ca_file ? "-legacy -nokeys -out ca.pem"
                                          : "-legacy -nodes -out client.pem"};
    if (is_der(bytes, ASN1_ITEM_rptr(X509)))
        return (struct format){"a DER certificate, not PEM", "openssl x509 -inform der -in",
                               "-out cert.pem"};
    if (is_der(bytes, ASN1_ITEM_rptr(PKCS7)))
        return (struct format){"PKCS#7, not PEM", "openssl pkcs7 -inform der -in",
                               "-print_certs -out cert.pem"};
    if (contains(bytes, "-----BEGIN PKCS7-----"))
        return (struct format){"PKCS#7", "openssl pkcs7 -in", "-print_certs -out cert.pem"};
    if (is_der_key(bytes))
        return (struct format){"a DER key, not PEM", "openssl pkey -inform der -in",
                               "-out key.pem"};
    if (slice_equal(slice_first(bytes, 4), SLICE("\xfe\xed\xfe\xed")))
        return (struct format){"a Java key store, not PEM", "keytool -importkeystore -srckeystore",
                               "-destkeystore new.p12 && "
                               "openssl pkcs12 -in new.p12 -nodes -out new.pem"};
    if (strcmp(key, "key_file") == 0 &&
        (contains(bytes, "ENCRYPTED PRIVATE KEY") || contains(bytes, "Proc-Type: 4,ENCRYPTED")))
        return (struct format){"encrypted with a passphrase", "openssl pkey -in", "-out key.pem"};
    if (slice_equal(slice_first(bytes, 2), SLICE("\xff\xfe")))
        return (struct format){"UTF-16 text", "iconv -f utf-16 -t ascii", "-o new.pem"};
    return (struct format){0};
}

static void append_quoted_for_shell(struct buf *out, const char *text)
{
    buf_append(out, SLICE("'"));
    for (; *text; text++)
        buf_append(out, *text == '\'' ? SLICE("'\\''") : (struct slice){text, 1});
    buf_append(out, SLICE("'"));
}

void tls_file_explain_format(const char *key, const char *path, struct problem *problem)
{
    struct buf content = {0}, quoted = {0};
    read_whole(path, &content);
    struct format format = format_of(buf_slice(&content), key);
    append_quoted_for_shell(&quoted, path);
    if (format.name)
        fail(problem, "%s %s is %s; convert it with: %s %.*s %s", key, path, format.name,
             format.before, SLICE_ARGS(buf_slice(&quoted)), format.after);
    ERR_clear_error();
    buf_clear(&quoted);
    wipe(&content);
}
