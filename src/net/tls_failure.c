#include "net/tls_failure.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "net/stream_socket.h"
#include "tls/client.h"

#define LONGEST_SHOWN_NAME 100 /* so that the setting still fits in the cause */

static const char other_name[] = " (tls.server_name)";

static const char *setting_for_certificate(long fault)
{
    switch (fault) {
    case X509_V_ERR_EE_KEY_TOO_SMALL:
    case X509_V_ERR_CA_KEY_TOO_SMALL:
    case X509_V_ERR_CA_MD_TOO_WEAK:
        return " (tls.legacy)";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return other_name;
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
    case X509_V_ERR_CERT_UNTRUSTED:
        return " (tls.ca_file)";
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "; check this host's clock, or have the certificate renewed (tls.verify)";
    default:
        return " (tls.verify)";
    }
}

/* NULL if the reason alone does not tell. */
static const char *setting_for_reason(const SSL *ssl, int reason)
{
    switch (reason) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
        return setting_for_certificate(SSL_get_verify_result(ssl));
    case SSL_R_UNSAFE_LEGACY_RENEGOTIATION_DISABLED:
    case SSL_R_DH_KEY_TOO_SMALL:
    case SSL_R_WRONG_SIGNATURE_TYPE:
#ifdef SSL_R_LEGACY_SIGALG_DISALLOWED_OR_UNSUPPORTED /* not in early OpenSSL 3.0 */
    case SSL_R_LEGACY_SIGALG_DISALLOWED_OR_UNSUPPORTED:
#endif
        return " (tls.legacy)";
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
        return " (tls.min_version)";
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
        return SSL_in_init(ssl) ? "; the port may not speak TLS (scheme)" : "";
    case SSL_AD_REASON_OFFSET + SSL_AD_UNRECOGNIZED_NAME:
        return " (tls.server_name)";
    case SSL_AD_REASON_OFFSET + SSL_AD_NO_APPLICATION_PROTOCOL:
        return " (http_version)";
    case SSL_AD_REASON_OFFSET + SSL_AD_CERTIFICATE_REQUIRED:
    case SSL_AD_REASON_OFFSET + SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_REASON_OFFSET + SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_REASON_OFFSET + SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_REASON_OFFSET + SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_REASON_OFFSET + SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_REASON_OFFSET + SSL_AD_UNKNOWN_CA:
        return " (tls.cert_file)";
    default:
        return NULL;
    }
}

/* A server that gives no reason: it hung up, or said only "handshake failure". */
static void list_settings_to_try(struct buf *out, SSL *ssl, bool spoke_tls)
{
    if (tls_client_was_asked_for_certificate(ssl)) {
        buf_printf(out, "; it asked for a client certificate (tls.cert_file)");
        return;
    }
    bool is_legacy = SSL_get_options(ssl) & SSL_OP_LEGACY_SERVER_CONNECT;
    bool has_every_version = SSL_get_min_proto_version(ssl) <= TLS1_VERSION;
    if (is_legacy && has_every_version)
        buf_printf(out, "; it may need a cipher that this OpenSSL lacks, such as RC4 or 3DES");
    buf_printf(out, " (%s%s%stls.server_name)", spoke_tls ? "" : "scheme, ",
               is_legacy ? "" : "tls.legacy, ", has_every_version ? "" : "tls.min_version, ");
}

/* The name that OpenSSL compares first, or NULL. */
static const ASN1_STRING *first_name(const X509 *certificate, const GENERAL_NAMES *alternatives)
{
    for (int i = 0; i < sk_GENERAL_NAME_num(alternatives); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(alternatives, i);
        if (name->type == GEN_DNS)
            return name->d.dNSName;
    }
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    return index < 0 ? NULL : X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
}

static bool looks_like_host(struct slice name)
{
    for (size_t i = 0; i < name.len; i++) {
        if (!isalnum((uint8_t)name.ptr[i]) && !(name.ptr[i] && strchr("*-._", name.ptr[i])))
            return false;
    }
    return name.len > 0 && name.len <= LONGEST_SHOWN_NAME;
}

/* tls.server_name needs the name, and an appliance's own certificate may have none. */
static void name_the_certificate(struct buf *out, const X509 *certificate)
{
    GENERAL_NAMES *alternatives = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    const ASN1_STRING *first = first_name(certificate, alternatives);
    struct slice name = SLICE("");
    if (first)
        name = (struct slice){(const char *)ASN1_STRING_get0_data(first),
                              (size_t)ASN1_STRING_length(first)};
    if (looks_like_host(name))
        buf_printf(out, "; it is for %.*s (tls.server_name)", SLICE_ARGS(name));
    else
        buf_printf(out, alternatives ? " (tls.server_name)" : "; it names no host (tls.verify)");
    GENERAL_NAMES_free(alternatives);
    ERR_clear_error();
}

void tls_explain_handshake(const struct stream *stream, ssize_t result, struct failure *failure)
{
    SSL *ssl = stream_ssl(stream);
    enum error_type type = result == IO_EOF ? ERROR_TLS_PROTOCOL_ERROR : stream_error_type(stream);
    const char *cause = result == IO_EOF ? "the upstream hung up" : stream_error(stream);
    const char *setting = setting_for_reason(ssl, tls_error_reason(stream));
    const X509 *certificate = sk_X509_value(SSL_get_peer_cert_chain(ssl), 0);
    struct buf help = {0};
    if (setting == other_name && certificate)
        name_the_certificate(&help, certificate);
    else if (setting)
        buf_printf(&help, "%s", setting);
    else
        list_settings_to_try(&help, ssl, type == ERROR_TLS_ALERT_RECEIVED);
    failure_set(failure, type, "%s: %s%.*s",
                type == ERROR_TLS_CERTIFICATE_ERROR ? "its certificate is not accepted"
                                                    : "the TLS handshake failed",
                cause, SLICE_ARGS(buf_slice(&help)));
    buf_clear(&help);
}

const char *tls_helpful_setting(const struct stream *stream)
{
    SSL *ssl = stream_ssl(stream);
    if (!ssl)
        return "";
    const char *setting = setting_for_reason(ssl, tls_error_reason(stream));
    if (setting)
        return setting;
    /* Under TLS 1.3, a server refuses the client's certificate after the handshake. */
    bool refused = stream_error_type(stream) == ERROR_TLS_ALERT_RECEIVED &&
                   tls_client_was_asked_for_certificate(ssl);
    return refused ? " (tls.cert_file)" : "";
}
