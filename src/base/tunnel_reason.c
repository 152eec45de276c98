#include "base/tunnel_reason.h"

#include <string.h>

static const struct {
    const char *name, *sentence;
} reasons[TUNNEL_REASONS] = {
    [TUNNEL_INTERCEPT_OFF] = {"intercept_off", "No rule intercepts this host."},
    [TUNNEL_MALFORMED_REQUEST] = {"malformed_request",
                                  "The captured app's request is not valid HTTP."},
    [TUNNEL_OTHER_PROTOCOL] = {"other_protocol", "The app speaks another protocol than HTTP."},
    [TUNNEL_OTHER_HOST] = {"other_host",
                           "The app's TLS hello names another host than it connected to."},
    [TUNNEL_NO_HTTP1] = {"no_http1", "The app does not offer HTTP/1, as with gRPC."},
    [TUNNEL_UNSUPPORTED_TLS] = {"unsupported_tls",
                                "The app offers no kind of TLS that keepwarm can serve to it."},
    [TUNNEL_UNVERIFIABLE_CA] = {"unverifiable_ca",
                                "The app can verify only RSA, and the CA has another kind of key."},
    [TUNNEL_NO_CERTIFICATE] = {"no_certificate",
                               "The CA is not valid today, or does not cover this host."},
    [TUNNEL_UPSTREAM_UNREACHABLE] = {"upstream_unreachable",
                                     "keepwarm could not connect to the upstream."},
    [TUNNEL_UPSTREAM_TLS] = {"upstream_tls",
                             "keepwarm's own TLS handshake with the upstream failed."},
    [TUNNEL_CLIENT_CERTIFICATE] = {"client_certificate",
                                   "The upstream asks for a client certificate, and the rule has "
                                   "none."},
    [TUNNEL_LOGIN] = {"login", "The upstream uses an NTLM or Negotiate login, which can be bound "
                               "to its certificate."},
    [TUNNEL_CERTIFICATE_REJECTED] = {"certificate_rejected",
                                     "The app rejected keepwarm's certificate."},
    [TUNNEL_UNEXPLAINED_CLOSES] = {"unexplained_closes",
                                   "The app saw keepwarm's certificate and closed without a "
                                   "request, three times in a day."},
    [TUNNEL_TRIAL_PENDING] = {"trial_pending",
                              "The app's first connection was slow to accept or reject keepwarm's "
                              "certificate."},
    [TUNNEL_NEEDS_RESTART] = {"needs_restart", "A Java or Go program of this user needs a restart "
                                               "to see the root."},
};

const char *tunnel_reason_name(enum tunnel_reason reason)
{
    return reasons[reason].name;
}

const char *tunnel_reason_sentence(enum tunnel_reason reason)
{
    return reasons[reason].sentence;
}

enum tunnel_reason tunnel_reason_named(const char *name)
{
    enum tunnel_reason reason = 0;
    while (reason < TUNNEL_REASONS && strcmp(reasons[reason].name, name) != 0)
        reason++;
    return reason;
}
