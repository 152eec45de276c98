/* Findings about what apps send. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"

static struct signs observe_replaced(const struct facts *facts)
{
    return (struct signs){facts->news->hosts_replaced, facts->news->requests};
}

static void describe_replaced(struct buf *out, const struct record *record)
{
    buf_printf(out,
               "%ju request%s had a Host that differed from the URL. keepwarm sent the URL's host "
               "in its place, so another site may have answered.",
               COUNTED(record->counted.hosts_replaced));
}

static void advise_replaced(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "If the app sets Host on purpose, have keepwarm route by the URL but send the "
                    "app's own Host:");
    advise_settings(out, facts->route, "keep_host: true");
}

const struct finding_kind host_replaced = {
    .code = "host_replaced",
    .title = "An app's Host was replaced",
    .threshold = {.count = 1},
    .observe = observe_replaced,
    .describe = describe_replaced,
    .advise = advise_replaced,
};
