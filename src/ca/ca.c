#include "ca/ca.h"

#include <openssl/x509v3.h>

#include "base/memory.h"
#include "ca/certificate.h"
#include "ca/file.h"
#include "ca/restarts.h"
#include "ca/server.h"

#define EXPIRY_NOTICE (30 * DAY_SECONDS)

struct ca {
    STACK_OF(X509) * chain; /* from the issuer's certificate, which it owns, towards the root */
    struct issuer issuer;
    char *pem;
    char root_fingerprint[FINGERPRINT_SIZE];
    struct ca_server *server;
    struct restarts restarts;

    /* Every connection is checked against these, so they are decoded only once. */
    time_t valid_from, valid_until;
    bool is_all_rsa;
    NAME_CONSTRAINTS **constraints; /* of each certificate in the chain; NULL where it has none */
};

static bool is_root_above(const struct ca *ca, const X509 *link)
{
    return link != ca->issuer.certificate && certificate_is_root(link);
}

/* The end of a sentence about the CA, which says what is due and what to do about it. */
static bool explain_expiry(const struct ca *ca, X509 *link, struct problem *problem)
{
    char date[DATE_TEXT_SIZE];
    time_t end = certificate_end(link);
    const char *verb = end > time(NULL) ? "expires" : "expired";
    if (is_root_above(ca, link))
        return fail(problem,
                    "has a root that %s on %s; make a new one with 'keepwarm ca init --root', in "
                    "new folders, and have apps trust it",
                    verb, date_format(end, date));
    return fail(problem, "%s on %s; %s", verb, date_format(end, date),
                sk_X509_num(ca->chain) > 1 ? "renew it with 'keepwarm ca init --root', and reload"
                                           : "make a new one with 'keepwarm ca init'");
}

/* In a tie it is the one nearer the root, since renewing the other would not help. */
static X509 *first_to_expire(const struct ca *ca)
{
    X509 *first = ca->issuer.certificate;
    for (int i = 1; i < sk_X509_num(ca->chain); i++) {
        if (certificate_end(sk_X509_value(ca->chain, i)) <= certificate_end(first))
            first = sk_X509_value(ca->chain, i);
    }
    return first;
}

static void decode_limits(struct ca *ca)
{
    ca->valid_until = certificate_end(first_to_expire(ca));
    ca->is_all_rsa = true;
    ca->constraints = xcalloc((size_t)sk_X509_num(ca->chain), sizeof(NAME_CONSTRAINTS *));
    for (int i = 0; i < sk_X509_num(ca->chain); i++) {
        X509 *link = sk_X509_value(ca->chain, i);
        ca->valid_from = MAX(ca->valid_from, certificate_start(link));
        ca->is_all_rsa &= EVP_PKEY_get_base_id(X509_get0_pubkey(link)) == EVP_PKEY_RSA;
        ca->constraints[i] = X509_get_ext_d2i(link, NID_name_constraints, NULL, NULL);
    }
}

static bool check_dates(const struct ca *ca, struct problem *problem)
{
    char date[DATE_TEXT_SIZE];
    if (ca->valid_from > time(NULL))
        return fail(problem, "is not valid until %s; check the clock",
                    date_format(ca->valid_from, date));
    return ca_expiry(ca) > time(NULL) || explain_expiry(ca, first_to_expire(ca), problem);
}

static bool load_files(struct ca *ca, const char *cert_file, const char *key_file,
                       struct problem *problem)
{
    ca->chain = ca_read_chain("the CA's cert_file", cert_file, problem);
    if (!ca->chain)
        return false;
    ca->issuer.certificate = sk_X509_value(ca->chain, 0);
    decode_limits(ca);
    if (!check_dates(ca, problem))
        return fail(problem, "the CA's cert_file %s %s", cert_file, problem->text);
    ca->issuer.key = ca_read_key("the CA's key_file", key_file, ca->issuer.certificate, problem);
    return ca->issuer.key != NULL;
}

struct ca *ca_load(const char *cert_file, const char *key_file, struct problem *problem)
{
    struct ca *ca = xcalloc(1, sizeof(*ca));
    if (load_files(ca, cert_file, key_file, problem))
        ca->server = ca_server_new(ca->chain, ca->issuer.key, problem);
    if (!ca->server) {
        ca_free(ca);
        return NULL;
    }
    const X509 *root = sk_X509_value(ca->chain, sk_X509_num(ca->chain) - 1);
    ca->pem = certificate_to_pem(root);
    certificate_fingerprint(root, ca->root_fingerprint);
    ca->restarts = restarts_read(cert_file);
    return ca;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    ca_server_release(ca->server);
    free(ca->pem);
    free(ca->restarts.programs);
    EVP_PKEY_free(ca->issuer.key);
    for (int i = 0; i < sk_X509_num(ca->chain); i++)
        NAME_CONSTRAINTS_free(ca->constraints[i]);
    free(ca->constraints);
    ca_chain_free(ca->chain);
    free(ca);
}

bool ca_covers(const struct ca *ca, const char *host_pattern)
{
    for (int i = 0; i < sk_X509_num(ca->chain); i++) {
        if (!constraints_permit(ca->constraints[i], host_pattern))
            return false;
    }
    return true;
}

time_t ca_expiry(const struct ca *ca)
{
    return ca->valid_until;
}

time_t ca_warning_time(const struct ca *ca)
{
    return ca_expiry(ca) - EXPIRY_NOTICE;
}

bool ca_expires_soon(const struct ca *ca, struct problem *warning)
{
    if (time(NULL) < ca_warning_time(ca))
        return false;
    explain_expiry(ca, first_to_expire(ca), warning);
    fail(warning, "the CA %s", warning->text);
    return true;
}

const char *ca_certificate_pem(const struct ca *ca)
{
    return ca->pem;
}

const char *ca_root_fingerprint(const struct ca *ca)
{
    return ca->root_fingerprint;
}

bool ca_check_host(const struct ca *ca, const char *host, struct problem *problem)
{
    if (!check_dates(ca, problem))
        return fail(problem, "the CA %s", problem->text);
    return ca_covers(ca, host) || fail(problem, "the CA does not cover %s", host);
}

bool ca_is_verifiable_by(const struct ca *ca, const struct client_hello *hello)
{
    return ca->is_all_rsa || hello_knows_ecdsa(hello, ca_server_context(ca->server, true));
}

bool ca_is_unknown_to(const struct ca *ca, uid_t user, const struct client_hello *hello)
{
    return !hello->offers_encrypt_then_mac && restarts_pending(&ca->restarts, user);
}

bool ca_can_serve(const struct ca *ca, const struct client_hello *hello,
                  const struct tls_terms *terms)
{
    return terms_suit(terms, ca_server_context(ca->server, terms->old), hello);
}

struct tls_acceptor *ca_accept(struct ca *ca, const char *host, const struct tls_terms *terms,
                               EVP_PKEY *rsa_key)
{
    return ca_server_accept(ca->server, host, terms, rsa_key);
}
