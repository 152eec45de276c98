#include "net/tls_failure.h"

#include <openssl/ssl.h>

#include "net/stream_socket.h"

static const char *setting_for_certificate(long fault)
{
    switch (fault) {
    case X509_V_ERR_EE_KEY_TOO_SMALL:
    case X509_V_ERR_CA_KEY_TOO_SMALL:
    case X509_V_ERR_CA_MD_TOO_WEAK:
        return " (tls.legacy)";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return " (tls.server_name)";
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
    case SSL_R_LEGACY_SIGALG_DISALLOWED_OR_UNSUPPORTED:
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

/* Only a request for a certificate tells a client of these. */
static bool was_asked_for_certificate(SSL *ssl)
{
    const unsigned char *types;
    return SSL_get_sigalgs(ssl, -1, NULL, NULL, NULL, NULL, NULL) > 0 ||
           SSL_get0_certificate_types(ssl, &types) > 0;
}

/* A server that gives no reason: it hung up, or said only "handshake failure". */
static const char *settings_to_try(SSL *ssl, bool spoke_tls)
{
    if (was_asked_for_certificate(ssl))
        return "; it asked for a client certificate (tls.cert_file)";
    bool is_legacy = SSL_get_options(ssl) & SSL_OP_LEGACY_SERVER_CONNECT;
    if (spoke_tls)
        return is_legacy ? " (tls.min_version, tls.server_name)"
                         : " (tls.legacy, tls.min_version, tls.server_name)";
    return is_legacy ? " (scheme, tls.min_version, tls.server_name)"
                     : " (scheme, tls.legacy, tls.min_version, tls.server_name)";
}

void tls_explain_handshake(const struct stream *stream, ssize_t result, struct failure *failure)
{
    SSL *ssl = stream_ssl(stream);
    enum error_type type = result == IO_EOF ? ERROR_TLS_PROTOCOL_ERROR : stream_error_type(stream);
    const char *cause = result == IO_EOF ? "the upstream hung up" : stream_error(stream);
    int reason = tls_error_reason(stream);
    const char *setting = setting_for_reason(ssl, reason);
    failure_set(failure, type, "%s: %s%s",
                type == ERROR_TLS_CERTIFICATE_ERROR ? "its certificate is not accepted"
                                                    : "the TLS handshake failed",
                cause, setting ? setting : settings_to_try(ssl, type == ERROR_TLS_ALERT_RECEIVED));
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
    bool refused =
        stream_error_type(stream) == ERROR_TLS_ALERT_RECEIVED && was_asked_for_certificate(ssl);
    return refused ? " (tls.cert_file)" : "";
}
