/* Findings about certificates of keepwarm's own that are near their end, or past it. */
#include <openssl/ssl.h>

#include "ca/certificate.h"
#include "doctor/findings/daemon.h"

#define WARNING_SECONDS (30 * DAY_SECONDS)
/* A certificate that was issued for so short a time is renewed by a program, and often. */
#define SHORT_LIFE_SECONDS (3 * DAY_SECONDS)

static const X509 *own_certificate(const struct config *config, const struct rule *rule)
{
    const char *file = rule->settings.tls.cert_file;
    const char *inherited = config->defaults.settings.tls.cert_file;
    if (!file || (rule != &config->defaults && inherited && strcmp(file, inherited) == 0))
        return NULL;
    return SSL_CTX_get0_certificate(rule->settings.tls_context->ssl);
}

time_t client_certificate_expiry(const struct config *config, const struct rule *rule)
{
    const X509 *certificate = own_certificate(config, rule);
    return certificate ? MAX(certificate_end(certificate), 1) : 0;
}

static struct daemon_finding expiring(time_t warned, time_t end)
{
    bool expired = wall_now() / SECOND >= end;
    return (struct daemon_finding){
        .title = expired ? "A certificate has expired" : "A certificate expires soon",
        .critical = expired,
        .began = MAX(expired ? end : warned, 1) * SECOND,
    };
}

static void describe_end(struct daemon_finding *finding, time_t end)
{
    buf_printf(&finding->evidence, " %s on %s.", finding->critical ? "expired" : "expires",
               date_format(end, (char[DATE_TEXT_SIZE]){0}));
}

static void check_client_certificate(struct daemon_report *report, const struct rule *rule,
                                     const X509 *certificate)
{
    time_t start = certificate_start(certificate);
    time_t end = certificate_end(certificate);
    time_t life = MAX(end - start, 0);
    time_t warned = end - (life <= SHORT_LIFE_SECONDS ? life / 10 : WARNING_SECONDS);
    if (wall_now() / SECOND < warned)
        return;
    struct daemon_finding finding = expiring(MAX(warned, start), end);
    finding.rule = rule->name;
    buf_printf(&finding.evidence, "The client certificate in ");
    log_append_escaped(&finding.evidence, slice_of(rule->settings.tls.cert_file));
    describe_end(&finding, end);
    buf_printf(&finding.advice,
               "Upstreams refuse a certificate that has expired. Put a renewed one "
               "in its files, or name new files, and run `keepwarm reload`:\n\n");
    char match[ENDPOINT_TEXT_SIZE];
    if (rule->match_count > 0)
        buf_printf(&finding.advice, "upstreams:\n  - match: \"%s\"  # your existing rule\n    ",
                   endpoint_format(rule->matches, "", match));
    else
        buf_printf(&finding.advice, "defaults:\n  ");
    buf_printf(&finding.advice, "tls: {cert_file: /path/to/new.pem, key_file: /path/to/new.key}");
    daemon_report_add(report, &finding);
}

static void check_ca(struct daemon_report *report, const struct ca *ca)
{
    struct problem warning;
    if (!ca_expires_soon(ca, &warning))
        return;
    struct daemon_finding finding = expiring(ca_warning_time(ca), ca_expiry(ca));
    buf_printf(&finding.evidence, "The CA for interception, or its root,");
    describe_end(&finding, ca_expiry(ca));
    buf_printf(&finding.advice,
               "Apps refuse an expired CA, and %s. Its files are named here:\n\n"
               "ca:\n  cert_file: /path/to/ca.pem\n  key_file: /path/to/ca.key",
               warning.text);
    daemon_report_add(report, &finding);
}

void find_expiring_certificates(struct daemon_report *report)
{
    const struct config *config = report->overview->upstreams->config;
    if (config->ca)
        check_ca(report, config->ca);
    for (size_t i = 0; i <= config->rule_count; i++) {
        const X509 *certificate = own_certificate(config, config_rule_at(config, i));
        if (certificate)
            check_client_certificate(report, config_rule_at(config, i), certificate);
    }
}
