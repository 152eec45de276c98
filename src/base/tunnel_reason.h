/* Why a connection is tunnelled, so that its calls are not pooled. */
#pragma once

enum tunnel_reason {
    TUNNEL_INTERCEPT_OFF,
    TUNNEL_MALFORMED_REQUEST, /* under capture. The rest are for a rule with `intercept` */

    /* What the app's first bytes show */
    TUNNEL_OTHER_PROTOCOL,
    TUNNEL_OTHER_HOST,
    TUNNEL_NO_HTTP1,
    TUNNEL_UNSUPPORTED_TLS,
    TUNNEL_UNVERIFIABLE_CA,
    TUNNEL_NO_CERTIFICATE,

    /* What the upstream has shown */
    TUNNEL_UPSTREAM_UNREACHABLE,
    TUNNEL_UPSTREAM_TLS,
    TUNNEL_CLIENT_CERTIFICATE,
    TUNNEL_LOGIN,

    /* What the app has shown */
    TUNNEL_CERTIFICATE_REJECTED,
    TUNNEL_UNEXPLAINED_CLOSES,
    TUNNEL_TRIAL_PENDING,
    TUNNEL_NEEDS_RESTART,

    TUNNEL_REASONS,
    NO_TUNNEL = TUNNEL_REASONS,
};

/* As in "certificate_rejected", for JSON, metrics and the state file. */
const char *tunnel_reason_name(enum tunnel_reason);
/* One whole sentence for people. */
const char *tunnel_reason_sentence(enum tunnel_reason);
/* NO_TUNNEL if there is none of that name. */
enum tunnel_reason tunnel_reason_named(const char *name);
