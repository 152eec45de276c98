/* Java reads neither proxy variables nor PEM, so it gets system properties and a key store. */
#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/sha.h>

#include "cli/app_env/app_env.h"

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* Java's usual password, "changeit", in UTF-16, then the phrase that the format fixes. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

/* Our options stand between these, so that a second run can replace them. */
#define FIRST_OPTION "-Dkeepwarm.begin "
#define LAST_OPTION "-Dkeepwarm.end"

static void put_u32(struct buf *out, size_t number)
{
    uint32_t big_endian = htonl((uint32_t)number);
    buf_append(out, (struct slice){(const char *)&big_endian, sizeof(big_endian)});
}

static void put_short_text(struct buf *out, const char *text)
{
    buf_printf(out, "%c%c%s", 0, (int)strlen(text), text);
}

static void put_entry(struct buf *out, size_t index, struct slice der)
{
    char *alias = xasprintf("root%zu", index);
    put_u32(out, JKS_TRUSTED_CERTIFICATE);
    put_short_text(out, alias);
    put_u32(out, 0); /* the date of the entry, in two halves */
    put_u32(out, 0);
    put_short_text(out, "X.509");
    put_u32(out, der.len);
    buf_append(out, der);
    free(alias);
}

static size_t put_entries(struct buf *out, const roots_t *roots)
{
    size_t count = 0;
    for (int i = 0; i < sk_X509_num(roots); i++) {
        X509 *root = sk_X509_value(roots, i);
        unsigned char *der = NULL;
        int len = i2d_X509(root, &der);
        /* Java can't keep the marks, and they may say "distrust". */
        if (len > 0 && !root_has_marks(root))
            put_entry(out, count++, (struct slice){(const char *)der, (size_t)len});
        OPENSSL_free(der);
    }
    return count;
}

/* JKS, because OpenSSL 3.0 can't mark a certificate in PKCS #12 as one that Java trusts. */
const char *save_java_store(struct app_env *env, const roots_t *roots)
{
    struct buf entries = {0}, store = {0};
    buf_append(&store, SLICE(JKS_DIGEST_PREFIX));
    put_u32(&store, JKS_MAGIC);
    put_u32(&store, JKS_VERSION);
    put_u32(&store, put_entries(&entries, roots));
    buf_append(&store, buf_slice(&entries));

    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)buf_slice(&store).ptr, buf_len(&store), digest);
    buf_append(&store, (struct slice){(const char *)digest, sizeof(digest)});
    buf_consume(&store, SLICE(JKS_DIGEST_PREFIX).len);
    const char *path = app_env_save(env, "trust.jks", buf_slice(&store), 0644);
    buf_clear(&entries);
    buf_clear(&store);
    return path;
}

static bool is_host_pattern(struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (!isalnum((unsigned char)text.ptr[i]) && !strchr("-_.*:[]", text.ptr[i]))
            return false;
    }
    return text.len > 0;
}

/* One entry of no_proxy, which covers subdomains too. Java has no form for networks or ports. */
static void put_exception(struct buf *out, struct slice host)
{
    if (slice_starts_nocase(host, SLICE("*.")))
        host = slice_from(host, 1);
    if (slice_starts_nocase(host, SLICE(".")))
        host = slice_from(host, 1);
    if (!is_host_pattern(host))
        return;
    buf_append(out, buf_len(out) > 0 ? SLICE("|") : SLICE(""));
    buf_append(out, host);
    if (host.ptr[0] != '*')
        buf_printf(out, "|*.%.*s", SLICE_ARGS(host));
}

/* Set even when empty: Java's own default would pass localhost by. */
static void put_exceptions(struct buf *options)
{
    const char *no_proxy = *inherited("no_proxy") ? inherited("no_proxy") : inherited("NO_PROXY");
    struct buf patterns = {0};
    for (struct slice rest = slice_of(no_proxy); rest.len > 0;)
        put_exception(&patterns, slice_trim(slice_split(&rest, ',')));
    buf_printf(options, "-Dhttp.nonProxyHosts=%.*s ", SLICE_ARGS(buf_slice(&patterns)));
    buf_clear(&patterns);
}

/* After ours, so that they win. */
static void put_own_options(struct buf *options, const char *own)
{
    const char *first = strstr(own, FIRST_OPTION);
    const char *last = first ? strstr(first, LAST_OPTION) : NULL;
    struct slice before = last ? (struct slice){own, (size_t)(first - own)} : slice_of(own);
    if (before.len > 0)
        buf_printf(options, " %.*s", SLICE_ARGS(before));
    if (last)
        buf_append(options, slice_of(last + strlen(LAST_OPTION)));
}

void set_up_java(struct app_env *env)
{
    const struct endpoint *proxy = &env->proxy;
    struct buf options = {0};
    buf_printf(&options, FIRST_OPTION "-Dhttp.proxyHost=%s -Dhttp.proxyPort=%u ", proxy->host,
               proxy->port);
    buf_printf(&options, "-Dhttps.proxyHost=%s -Dhttps.proxyPort=%u ", proxy->host, proxy->port);
    put_exceptions(&options);
    if (env->java_store)
        buf_printf(&options, "-Djavax.net.ssl.trustStore=\"%s\" ", env->java_store);
    buf_append(&options, SLICE(LAST_OPTION));
    put_own_options(&options, inherited("JAVA_TOOL_OPTIONS"));
    app_env_set(env, "JAVA_TOOL_OPTIONS",
                arena_printf(&env->arena, "%.*s", SLICE_ARGS(buf_slice(&options))));
    buf_clear(&options);
}
