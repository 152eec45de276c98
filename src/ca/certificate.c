#include "ca/certificate.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "base/buf.h"
#include "net/address.h"

/* So that a client whose clock is behind accepts a new certificate. */
#define BACKDATING DAY_SECONDS

EVP_PKEY *certificate_ec_key_new(void)
{
    return EVP_EC_gen("P-256");
}

EVP_PKEY *certificate_rsa_key_new(unsigned bits)
{
    return EVP_RSA_gen(bits);
}

static bool is_address(const char *host)
{
    union address address;
    return address_parse(&address, host, 0);
}

static bool add_subject(X509 *certificate, const char *field, const char *text)
{
    X509_NAME *subject = X509_NAME_dup(X509_get_subject_name(certificate));
    bool added = subject &&
                 X509_NAME_add_entry_by_txt(subject, field, MBSTRING_ASC,
                                            (const unsigned char *)text, -1, -1, 0) &&
                 X509_set_subject_name(certificate, subject);
    X509_NAME_free(subject);
    return added;
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* What every kind has. Returns the random serial number, or 0 on failure. */
static uint64_t begin(X509 *certificate, EVP_PKEY *key, time_t lifetime)
{
    uint64_t serial = 0;
    bool begun = RAND_bytes((unsigned char *)&serial, sizeof(serial)) == 1 &&
                 X509_set_version(certificate, X509_VERSION_3) &&
                 ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) &&
                 X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATING) &&
                 X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime) &&
                 X509_set_pubkey(certificate, key) && add_subject(certificate, "O", "keepwarm") &&
                 add_extension(certificate, NULL, NID_subject_key_identifier, "hash") &&
                 add_extension(certificate, NULL, NID_ext_key_usage, "serverAuth");
    return begun ? serial : 0;
}

/* Signs the certificate if it is `complete`; frees it if not. */
static X509 *finish(X509 *certificate, bool complete, const struct issuer *issuer)
{
    if (complete && X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
        add_extension(certificate, issuer->certificate, NID_authority_key_identifier,
                      "keyid,issuer") &&
        X509_sign(certificate, issuer->key, NULL))
        return certificate;
    X509_free(certificate);
    return NULL;
}

static void permit_address(struct buf *text, const char *address)
{
    buf_printf(text, ",permitted;IP:%s/%s", address,
               strchr(address, ':') ? "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
                                    : "255.255.255.255");
}

/*
 * A kind of name that the constraints don't mention is unconstrained, so each unused kind is shut
 * out. No name starts with a dot, which Java can't parse.
 */
static void write_constraints(struct buf *text, const struct endpoint *hosts, size_t count,
                              bool is_intermediate)
{
    bool has_name = false, has_v4 = false, has_v6 = false;
    buf_printf(text, "critical");
    for (size_t i = 0; i < count; i++) {
        const char *host = hosts[i].host;
        if (is_address(host)) {
            *(strchr(host, ':') ? &has_v6 : &has_v4) = true;
            permit_address(text, host);
        } else {
            has_name = true;
            buf_printf(text, ",permitted;DNS:%s", host[0] == '*' ? host + 2 : host);
        }
    }
    if (!has_name)
        buf_printf(text, ",permitted;DNS:" NO_DNS_NAME);
    /* Java, which checks only intermediates, takes "no IPv6" to exclude IPv4 too, and the reverse.
     */
    if (is_intermediate && has_v4 != has_v6)
        permit_address(text, has_v4 ? NO_IPV6 : NO_IPV4);
    else
        buf_printf(text, "%s%s", has_v4 ? "" : ",excluded;IP:0.0.0.0/0.0.0.0",
                   has_v6 ? "" : ",excluded;IP:::/::");
    buf_printf(text, "%c", '\0');
}

/* `depth` is how many more CAs may stand between this one and a server. */
static bool begin_ca(X509 *ca, EVP_PKEY *key, time_t lifetime, const char *kind, int depth)
{
    uint64_t serial = begin(ca, key, lifetime);
    /* Trust stores find a CA by its subject, so two must not share one. */
    char *name = xasprintf("keepwarm %s CA %08x", kind, (unsigned)serial);
    char *basics = xasprintf("critical,CA:TRUE,pathlen:%d", depth);
    bool begun = serial && add_subject(ca, "CN", name) &&
                 add_extension(ca, ca, NID_basic_constraints, basics) &&
                 add_extension(ca, ca, NID_key_usage, "critical,keyCertSign,cRLSign");
    free(basics);
    free(name);
    return begun;
}

X509 *certificate_for_root(EVP_PKEY *key, time_t lifetime)
{
    X509 *root = must_exist(X509_new());
    return finish(root, begin_ca(root, key, lifetime, "root", 1), &(struct issuer){root, key});
}

X509 *certificate_for_ca(const struct issuer *root, EVP_PKEY *key, const struct endpoint *hosts,
                         size_t count, time_t lifetime)
{
    X509 *ca = must_exist(X509_new());
    struct buf constraints = {0};
    write_constraints(&constraints, hosts, count, root != NULL);
    bool complete = begin_ca(ca, key, lifetime, "local", 0) &&
                    add_extension(ca, ca, NID_name_constraints, buf_slice(&constraints).ptr);
    buf_clear(&constraints);
    if (complete && root && certificate_end(root->certificate) < certificate_end(ca))
        complete = X509_set1_notAfter(ca, X509_get0_notAfter(root->certificate));
    return finish(ca, complete, root ? root : &(struct issuer){ca, key});
}

X509 *certificate_for_host(const struct issuer *issuer, EVP_PKEY *key, const char *host,
                           time_t lifetime)
{
    X509 *leaf = must_exist(X509_new());
    char *name = xasprintf("%s:%s", is_address(host) ? "IP" : "DNS", host);
    /* Verifiers hold a common name to the constraints on DNS names, which an address would fail. */
    bool has_common_name = !is_address(host) && strlen(host) <= ub_common_name;
    const char *usage = EVP_PKEY_is_a(key, "RSA") ? "critical,digitalSignature,keyEncipherment"
                                                  : "critical,digitalSignature";
    bool complete = begin(leaf, key, lifetime) &&
                    (!has_common_name || add_subject(leaf, "CN", host)) &&
                    add_extension(leaf, NULL, NID_basic_constraints, "critical,CA:FALSE") &&
                    add_extension(leaf, NULL, NID_key_usage, usage) &&
                    add_extension(leaf, NULL, NID_subject_alt_name, name);
    free(name);
    return finish(leaf, complete, issuer);
}

bool certificate_is_root(const X509 *certificate)
{
    /* OpenSSL changes only its own cache of the extensions. */
    return X509_get_extension_flags((X509 *)certificate) & EXFLAG_SS;
}

bool certificate_signed_by(X509 *certificate, X509 *signer)
{
    return X509_check_issued(signer, certificate) == X509_V_OK &&
           X509_verify(certificate, X509_get0_pubkey(signer)) == 1;
}

static time_t to_unix_time(const ASN1_TIME *moment)
{
    struct tm parts;
    return ASN1_TIME_to_tm(moment, &parts) ? timegm(&parts) : 0;
}

time_t certificate_start(const X509 *certificate)
{
    return to_unix_time(X509_get0_notBefore(certificate));
}

time_t certificate_end(const X509 *certificate)
{
    return to_unix_time(X509_get0_notAfter(certificate));
}

const char *date_format(time_t moment, char text[DATE_TEXT_SIZE])
{
    struct tm parts = {0};
    gmtime_r(&moment, &parts);
    (void)strftime(text, DATE_TEXT_SIZE, "%F %R UTC", &parts);
    return text;
}

const char *certificate_fingerprint(const X509 *certificate, char text[FINGERPRINT_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    X509_digest(certificate, EVP_sha256(), digest, NULL);
    OPENSSL_buf2hexstr_ex(text, FINGERPRINT_SIZE, NULL, digest, sizeof(digest), '\0');
    return text;
}

char *certificate_to_pem(const X509 *certificate)
{
    BIO *memory = must_exist(BIO_new(BIO_s_mem()));
    PEM_write_bio_X509(memory, certificate);
    char *bytes;
    long len = BIO_get_mem_data(memory, &bytes);
    char *pem = xstrndup(bytes, (size_t)len);
    BIO_free(memory);
    return pem;
}

static struct slice bytes_of(const ASN1_STRING *string)
{
    return (struct slice){(const char *)ASN1_STRING_get0_data(string),
                          (size_t)ASN1_STRING_length(string)};
}

/* Whether `name` is `domain` or below it. A domain that starts with a dot means only below. */
static bool is_within(struct slice name, struct slice domain)
{
    if (domain.len == 0)
        return true;
    if (domain.len > name.len)
        return false;
    size_t start = name.len - domain.len;
    return slice_equal_nocase(slice_from(name, start), domain) &&
           (start == 0 || domain.ptr[0] == '.' || name.ptr[start - 1] == '.');
}

/* `network` is an address and then its mask. */
static bool is_in_network(struct slice ip, struct slice network)
{
    if (network.len != 2 * ip.len)
        return false;
    for (size_t i = 0; i < ip.len; i++) {
        if ((ip.ptr[i] ^ network.ptr[i]) & network.ptr[ip.len + i])
            return false;
    }
    return true;
}

/* How the subtrees of one kind of name bear on a host or a wildcard. */
struct bearing {
    bool any;     /* there are subtrees of its kind */
    bool contain; /* one holds all of it */
    bool overlap; /* one holds part of it */
};

static struct bearing bearing_on(const char *pattern, const STACK_OF(GENERAL_SUBTREE) * subtrees)
{
    struct bearing bearing = {0};
    ASN1_OCTET_STRING *ip = is_address(pattern) ? a2i_IPADDRESS(pattern) : NULL;
    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); i++) {
        const GENERAL_NAME *base = sk_GENERAL_SUBTREE_value(subtrees, i)->base;
        if (base->type != (ip ? GEN_IPADD : GEN_DNS))
            continue;
        struct slice subtree = bytes_of(ip ? base->d.iPAddress : base->d.dNSName);
        bearing.any = true;
        bearing.contain |=
            ip ? is_in_network(bytes_of(ip), subtree) : is_within(slice_of(pattern), subtree);
        bearing.overlap |= pattern[0] == '*' && is_within(subtree, slice_of(pattern + 1));
    }
    ASN1_OCTET_STRING_free(ip);
    return bearing;
}

bool constraints_permit(const NAME_CONSTRAINTS *constraints, const char *host_pattern)
{
    if (!constraints)
        return true;
    struct bearing permitted = bearing_on(host_pattern, constraints->permittedSubtrees);
    struct bearing excluded = bearing_on(host_pattern, constraints->excludedSubtrees);
    return strcmp(host_pattern, "*") != 0 && (!permitted.any || permitted.contain) &&
           !excluded.contain && !excluded.overlap;
}

bool certificate_permits(const X509 *ca, const char *host_pattern)
{
    NAME_CONSTRAINTS *constraints = X509_get_ext_d2i(ca, NID_name_constraints, NULL, NULL);
    bool permits = constraints_permit(constraints, host_pattern);
    NAME_CONSTRAINTS_free(constraints);
    return permits;
}
