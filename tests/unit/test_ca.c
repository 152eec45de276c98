#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "ca/ca.h"
#include "ca/certificate.h"

/* Last, because it makes a macro of fail(). */
#include <cmocka.h>

static time_t clock_offset;

/* Takes the place of libc's, here and in OpenSSL. */
time_t time(time_t *timer)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (timer)
        *timer = now.tv_sec + clock_offset;
    return now.tv_sec + clock_offset;
}

struct fixture {
    struct issuer issuer;
    struct ca *ca;
    SSL_CTX *clients;
};

static int make_ca(void **state)
{
    static const struct endpoint hosts[] = {
        {.host = "api.example.com"}, {.host = "*.example.net"}, {.host = "192.0.2.1"}};
    clock_offset = 0;
    struct fixture *fixture = *state = xcalloc(1, sizeof(*fixture));
    struct issuer *issuer = &fixture->issuer;
    issuer->key = certificate_ec_key_new();
    issuer->certificate =
        certificate_for_ca(NULL, issuer->key, hosts, COUNT_OF(hosts), 30 * DAY_SECONDS);

    char path[] = "/tmp/keepwarm-test-XXXXXX";
    FILE *file = must_exist(fdopen(mkstemp(path), "w"));
    PEM_write_X509(file, issuer->certificate);
    PEM_write_PrivateKey(file, issuer->key, NULL, NULL, 0, NULL, NULL);
    (void)fclose(file);
    struct problem problem;
    fixture->ca = ca_load(path, path, &problem);
    fixture->clients = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set1_groups_list(fixture->clients, "X25519");
    unlink(path);
    return fixture->ca ? 0 : -1;
}

static int free_ca(void **state)
{
    struct fixture *fixture = *state;
    ca_free(fixture->ca);
    SSL_CTX_free(fixture->clients);
    X509_free(fixture->issuer.certificate);
    EVP_PKEY_free(fixture->issuer.key);
    free(fixture);
    return 0;
}

/* OpenSSL's strictest verdict on a server's certificate. */
static int verdict(const struct fixture *fixture, X509 *leaf, const char *host)
{
    X509_STORE *roots = X509_STORE_new();
    X509_STORE_add_cert(roots, fixture->issuer.certificate);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    X509_STORE_CTX_init(check, roots, leaf, NULL);
    X509_VERIFY_PARAM *demands = X509_STORE_CTX_get0_param(check);
    X509_VERIFY_PARAM_set_flags(demands, X509_V_FLAG_X509_STRICT | X509_V_FLAG_CHECK_SS_SIGNATURE);
    X509_VERIFY_PARAM_set_purpose(demands, X509_PURPOSE_SSL_SERVER);
    X509_VERIFY_PARAM_set_hostflags(demands, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!X509_VERIFY_PARAM_set1_ip_asc(demands, host))
        X509_VERIFY_PARAM_set1_host(demands, host, 0);
    X509_verify_cert(check);
    int error = X509_STORE_CTX_get_error(check);
    X509_STORE_CTX_free(check);
    X509_STORE_free(roots);
    return error;
}

/* The leaf that a client is sent for `host`, for the caller to free. */
static X509 *leaf_for(const struct fixture *fixture, const char *host)
{
    struct problem problem;
    assert_true(ca_check_host(fixture->ca, host, &problem));
    struct tls_acceptor *acceptor = ca_accept(fixture->ca, host, &(struct tls_terms){0}, NULL);
    SSL *server = acceptor->accept(acceptor);
    SSL *client = SSL_new(fixture->clients);
    BIO *near, *far;
    assert_true(BIO_new_bio_pair(&near, 0, &far, 0));
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    assert_int_equal(SSL_get_error(client, SSL_connect(client)), SSL_ERROR_WANT_READ);
    assert_int_equal(SSL_get_error(server, SSL_accept(server)), SSL_ERROR_WANT_READ);
    X509 *leaf = SSL_get_certificate(server);
    X509_up_ref(leaf);
    SSL_free(client);
    SSL_free(server);
    acceptor->release(acceptor);
    return leaf;
}

/* The serial number of the leaf presented for `host`, which must verify. */
static uint64_t presented(const struct fixture *fixture, const char *host)
{
    X509 *leaf = leaf_for(fixture, host);
    assert_int_equal(verdict(fixture, leaf, host), X509_V_OK);
    uint64_t serial = 0;
    ASN1_INTEGER_get_uint64(&serial, X509_get0_serialNumber(leaf));
    X509_free(leaf);
    return serial;
}

static void leaves_for_names_and_addresses_pass_a_strict_verifier(void **state)
{
    const char *too_long_for_a_common_name =
        "a123456789.b123456789.c123456789.d123456789.e123456789.f123456789.example.net";
    assert_true(presented(*state, "api.example.com"));
    assert_true(presented(*state, "192.0.2.1"));
    assert_true(presented(*state, too_long_for_a_common_name));
}

static void a_stolen_key_can_vouch_for_nothing_else(void **state)
{
    const struct fixture *fixture = *state;
    static const char *const others[] = {"example.com", "xapi.example.com", "example.net.example",
                                         "192.0.2.2", "::1"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct problem problem;
        assert_false(ca_covers(fixture->ca, others[i]));
        assert_false(ca_check_host(fixture->ca, others[i], &problem));
        X509 *forged = certificate_for_host(&fixture->issuer, fixture->issuer.key, others[i], 60);
        assert_in_range(verdict(fixture, forged, others[i]), X509_V_ERR_PERMITTED_VIOLATION,
                        X509_V_ERR_EXCLUDED_VIOLATION);
        X509_free(forged);
    }
}

static void a_wildcard_is_covered_only_whole(void **state)
{
    const struct fixture *fixture = *state;
    assert_true(ca_covers(fixture->ca, "*.example.net"));
    assert_true(ca_covers(fixture->ca, "*.eu.example.net"));
    assert_false(ca_covers(fixture->ca, "*.example.com"));
    assert_false(ca_covers(fixture->ca, "*"));
}

static void a_leaf_is_kept_then_renewed_long_before_it_expires(void **state)
{
    uint64_t first = presented(*state, "api.example.com");
    clock_offset = DAY_SECONDS / 2;
    assert_int_equal(presented(*state, "api.example.com"), first);
    clock_offset = 2 * DAY_SECONDS;
    uint64_t renewed = presented(*state, "api.example.com");
    assert_int_not_equal(renewed, first);
    clock_offset = 0;
    assert_int_not_equal(presented(*state, "api.example.com"), renewed);
}

static void a_ca_that_expires_while_running_says_so(void **state)
{
    const struct fixture *fixture = *state;
    struct problem problem;
    clock_offset = 31 * DAY_SECONDS;
    assert_false(ca_check_host(fixture->ca, "api.example.com", &problem));
    assert_non_null(strstr(problem.text, "the CA expired on"));
}

static void the_least_recently_used_leaf_makes_room(void **state)
{
    const struct fixture *fixture = *state;
    uint64_t busy = presented(fixture, "busy.example.net");
    uint64_t quiet = presented(fixture, "quiet.example.net");
    assert_int_equal(presented(fixture, "busy.example.net"), busy);
    for (int i = 0; i < 1023; i++) {
        char *host = xasprintf("%d.example.net", i);
        X509_free(leaf_for(fixture, host));
        free(host);
    }
    assert_int_equal(presented(fixture, "busy.example.net"), busy);
    assert_int_not_equal(presented(fixture, "quiet.example.net"), quiet);
}

#define WITH_CA(test) cmocka_unit_test_setup_teardown(test, make_ca, free_ca)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_CA(leaves_for_names_and_addresses_pass_a_strict_verifier),
        WITH_CA(a_stolen_key_can_vouch_for_nothing_else),
        WITH_CA(a_wildcard_is_covered_only_whole),
        WITH_CA(a_leaf_is_kept_then_renewed_long_before_it_expires),
        WITH_CA(a_ca_that_expires_while_running_says_so),
        WITH_CA(the_least_recently_used_leaf_makes_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
