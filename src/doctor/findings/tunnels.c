/* Findings about calls that the pool can't serve, because it only relays their TLS. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"

/* unpooled_tunnels */

/* Under `intercept`, a tunnel is a fallback, and there is nothing more to advise. */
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
                    "`scheme: https`. With a CA of "
                    "your own that covers the host, and that the app trusts, this is enough:");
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

/* The tunnels of an app that rejected the certificate show that it still has no trust. */
static struct signs observe_rejected(const struct facts *facts)
{
    const struct tally *news = facts->news;
    bool falls_back =
        facts->found[FINDING_CERTIFICATE_REJECTED] && route_settings(facts->route)->intercept;
    return (struct signs){news->rejected_certificates + (falls_back ? news->tunnels : 0),
                          news->requests + news->tunnels};
}

static void describe_rejected(struct buf *out, const struct record *record)
{
    const struct tally *since = &record->counted;
    buf_printf(out, "Apps refused the certificate that keepwarm made for this host.");
    if (since->rejected_certificates > 0)
        buf_printf(out, " That happened %ju time%s.", COUNTED(since->rejected_certificates));
    if (since->tunnels > 0)
        buf_printf(out, " %ju connection%s went through a tunnel instead of the pool.",
                   COUNTED(since->tunnels));
}

static void advise_rejected(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "The app does not trust the CA. Add the root, which /ca.pem serves, to the "
                    "system's store with `keepwarm ca trust FILE`, or to the app's own CA bundle. "
                    "keepwarm tries the app again once the rule or the CA changes, or after "
                    "`keepwarm upgrade`. If the app pins the upstream's certificate, stop "
                    "intercepting:");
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
