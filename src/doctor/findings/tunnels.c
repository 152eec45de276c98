/* Findings about calls that the pool can't serve, because it only relays their TLS. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"

/* unpooled_tunnels */

/* The tunnels under `intercept` are for the other two findings. */
static struct signs observe_tunnels(const struct facts *facts)
{
    const struct tally *news = facts->news;
    return (struct signs){route_settings(facts->route)->intercept ? 0 : news->tunnels,
                          news->tunnels + news->requests};
}

static void describe_tunnels(struct buf *out, const struct record *record)
{
    buf_printf(out,
               "%ju tunnels went past the pool, each with a handshake of its own. Pooling would "
               "have saved about %s in all.",
               (uintmax_t)record->counted.tunnels,
               brief(tally_tunnel_savings(&record->counted)).text);
}

static void advise_tunnels(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "Run the `keepwarm add` command that `keepwarm apps` shows for this host. Or "
                    "give the app a proxy setting, and have it call http:// under a rule with "
                    "`scheme: https`. With a CA of your own that covers the host, and that the "
                    "app trusts, this is enough:");
    advise_settings(out, facts->route, "intercept: true");
}

const struct finding_kind unpooled_tunnels = {
    .code = "unpooled_tunnels",
    .title = "Traffic tunnels past the pool",
    .threshold = {.count = 3},
    .observe = observe_tunnels,
    .describe = describe_tunnels,
    .advise = advise_tunnels,
};

/* certificate_rejected */

static uint64_t tunnels_of_rejecting_apps(const struct tally *tally)
{
    return tally->tunnelled[TUNNEL_CERTIFICATE_REJECTED] +
           tally->tunnelled[TUNNEL_UNEXPLAINED_CLOSES];
}

static struct signs observe_rejected(const struct facts *facts)
{
    const struct tally *news = facts->news;
    return (struct signs){news->rejected_certificates + tunnels_of_rejecting_apps(news),
                          news->requests + news->tunnels};
}

static void describe_rejected(struct buf *out, const struct record *record)
{
    const struct tally *since = &record->counted;
    buf_printf(out, "Apps refused the certificate that keepwarm made for this host.");
    if (since->rejected_certificates > 0)
        buf_printf(out, " That happened %ju time%s.", COUNTED(since->rejected_certificates));
    if (tunnels_of_rejecting_apps(since) > 0)
        buf_printf(out, " %ju connection%s went through a tunnel instead of the pool.",
                   COUNTED(tunnels_of_rejecting_apps(since)));
}

static void advise_rejected(struct buf *out, const struct facts *facts)
{
    buf_printf(out,
               "The app does not trust the CA; `keepwarm apps` shows its user. Add the root, which "
               "/ca.pem serves, to the "
               "system's store with `keepwarm ca trust FILE`, or to the app's own CA bundle. "
               "Then run `keepwarm apps --retry %s`. An app that pins the upstream's key can "
               "only be tunnelled. If it is the only one, stop intercepting:",
               facts->route->destination.endpoint.host);
    advise_settings(out, facts->route, "intercept: false");
}

const struct finding_kind certificate_rejected = {
    .code = "certificate_rejected",
    .title = "An app rejects the certificate",
    .critical = true,
    .threshold = {.count = 1},
    .observe = observe_rejected,
    .describe = describe_rejected,
    .advise = advise_rejected,
};

/* not_intercepted */

/* The reasons that have no row are another finding's, or pass by themselves. */
static const struct cure {
    const char *text, *settings;
    bool needs_retry;
} cures[TUNNEL_REASONS] = {
    [TUNNEL_OTHER_PROTOCOL] = {"Only HTTP can be pooled. Put the HTTPS port in the rule's `match`. "
                               "If no app speaks HTTP here, stop intercepting:",
                               "intercept: false", false},
    [TUNNEL_OTHER_HOST] = {"Have the app connect to the host that it names, and intercept that "
                           "one. If it can't, stop intercepting:",
                           "intercept: false", false},
    [TUNNEL_NO_HTTP1] = {"Such an app keeps its own connection, and loses nothing in a tunnel. If "
                         "it is the only one, stop intercepting:",
                         "intercept: false", false},
    [TUNNEL_UNSUPPORTED_TLS] = {"Old TLS is served only to apps on this host, and needs TLS 1.0 "
                                "and AES. Move or update the app, or stop intercepting:",
                                "intercept: false", true},
    [TUNNEL_UNVERIFIABLE_CA] = {"Make a new root, which uses RSA, with `keepwarm ca init --root` "
                                "in new folders, and have apps trust it. Or stop intercepting:",
                                "intercept: false", false},
    [TUNNEL_NO_CERTIFICATE] =
        {"Renew the CA with `keepwarm ca init --root`, and reload. Or stop intercepting:",
         "intercept: false", false},
    [TUNNEL_UPSTREAM_TLS] = {"Give the rule the `tls` setting that the cause names. For an "
                             "upstream with a private CA, that is:",
                             "tls.ca_file: /path/to/upstream-ca.pem", false},
    [TUNNEL_CLIENT_CERTIFICATE] =
        {"If the upstream does not need one, set `intercept: always`. Otherwise give the rule the "
         "app's certificate, as tls.cert_file:",
         "tls.cert_file: /path/to/client.pem\ntls.key_file: /path/to/client.key", false},
    [TUNNEL_LOGIN] = {"If the upstream does not bind logins to its certificate (Extended "
                      "Protection), they also work when intercepted:",
                      "intercept: always", true},
};

static struct signs observe_not_intercepted(const struct facts *facts)
{
    struct signs signs = {.all = facts->news->requests + facts->news->tunnels};
    for (enum tunnel_reason reason = 0; reason < TUNNEL_REASONS; reason++)
        signs.bad += cures[reason].text ? facts->news->tunnelled[reason] : 0;
    return signs;
}

static void note_not_intercepted(struct record *record, const struct facts *facts)
{
    const struct route *route = facts->route;
    struct buf words = {0};
    if (facts->news->tunnelled[TUNNEL_UPSTREAM_TLS] > 0 && route->handshake.failed)
        buf_printf(&words, " The cause: %s.", route->dial_failure.cause);
    record_moment(record, 1, &words);
}

static void describe_not_intercepted(struct buf *out, const struct record *record)
{
    const char *space = "";
    for (enum tunnel_reason reason = 0; reason < TUNNEL_REASONS; reason++) {
        if (!cures[reason].text || record->counted.tunnelled[reason] == 0)
            continue;
        buf_printf(out, "%s%ju connection%s went through a tunnel instead of the pool. %s%s", space,
                   COUNTED(record->counted.tunnelled[reason]), tunnel_reason_sentence(reason),
                   reason == TUNNEL_UPSTREAM_TLS ? record_worst(record) : "");
        space = " ";
    }
}

static void advise_not_intercepted(struct buf *out, const struct facts *facts)
{
    const uint64_t *tunnelled = facts->record->counted.tunnelled;
    enum tunnel_reason usual = TUNNEL_OTHER_PROTOCOL;
    for (enum tunnel_reason reason = 0; reason < TUNNEL_REASONS; reason++) {
        if (cures[reason].text && tunnelled[reason] > tunnelled[usual])
            usual = reason;
    }
    if (cures[usual].needs_retry)
        buf_printf(out, "If that has changed, run `keepwarm apps --retry %s`. ",
                   facts->route->destination.endpoint.host);
    buf_printf(out, "%s", cures[usual].text);
    advise_settings(out, facts->route, "%s", cures[usual].settings);
}

const struct finding_kind not_intercepted = {
    .code = "not_intercepted",
    .title = "Calls are tunnelled despite intercept",
    .threshold = {.count = 1},
    .observe = observe_not_intercepted,
    .note = note_not_intercepted,
    .describe = describe_not_intercepted,
    .advise = advise_not_intercepted,
};
