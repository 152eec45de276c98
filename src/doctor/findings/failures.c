/* Findings about calls that fail. */
#include "doctor/findings/advice.h"
#include "doctor/findings/kinds.h"

#define MIN_FAILURES 3

/* upstream_failing */

static struct signs observe_failing(const struct facts *facts)
{
    const struct tally *news = facts->news;
    const struct symptoms *symptoms = facts->symptoms;
    if (symptoms->hanging)
        return (struct signs){symptoms->unanswered, symptoms->unanswered};
    /* A request lost to a stale connection is that finding's. */
    uint64_t failures = minus(news->failures, minus(news->stale, news->retries));
    uint64_t served = news->answers + news->tunnels;
    if (failures + served > 0)
        return (struct signs){failures, failures + served};
    /* With no calls, the dials for min_idle still tell. */
    if (news->requests > 0 || symptoms->unanswered > 0)
        return (struct signs){0};
    return (struct signs){news->opened ? 0 : news->failed_dials, news->opened};
}

static void note_failing(struct record *record, const struct facts *facts)
{
    const struct symptoms *symptoms = facts->symptoms;
    struct buf words = {0};
    if (symptoms->hanging)
        buf_printf(&words, "The upstream hung: it answered none of %ju requests in %s.",
                   (uintmax_t)symptoms->unanswered, brief(symptoms->silence).text);
    record_moment(record, (uint64_t)symptoms->silence, &words);
}

/* Nothing if they are all of one type, which the latest error then names. */
static void describe_types(struct buf *out, const struct tally *counted)
{
    const char *separator = ":";
    for (enum error_type type = ERROR_NONE + 1; type < ERROR_TYPES; type++) {
        if (counted->failed[type] > 0 && counted->failed[type] < counted->failures) {
            buf_printf(out, "%s %ju with %s", separator, (uintmax_t)counted->failed[type],
                       error_type_name(type));
            separator = ",";
        }
    }
}

static void describe_failing(struct buf *out, const struct record *record)
{
    const struct tally *counted = &record->counted;
    const char *space = record->worst ? " " : "";
    buf_printf(out, "%s", record_worst(record));
    if (counted->failures > 0) {
        uint64_t ended = counted->failures + counted->answers + counted->tunnels;
        buf_printf(out, "%s%ju of the last %ju requests failed", space,
                   (uintmax_t)counted->failures, (uintmax_t)ended);
        describe_types(out, counted);
        buf_printf(out, ".");
    } else if (counted->failed_dials > 0) {
        buf_printf(out, "%s%ju attempts to connect failed.", space,
                   (uintmax_t)counted->failed_dials);
    }
    if (record->failure.type != ERROR_NONE) {
        buf_printf(out, " The latest error is %s: ", error_type_name(record->failure.type));
        log_append_escaped(out, slice_of(record->failure.cause));
    }
}

/* By the first setting that the error names, so that the error and the advice agree. */
static const struct {
    const char *setting, *prose, *lines;
} tls_remedies[] = {
    {"tls.legacy",
     "The upstream's TLS may be too old or too weak. Have it updated, or allow that for this host:",
     "tls.legacy: true"},
    {"tls.min_version",
     "The upstream may speak only an older version of TLS. Have it updated, or allow that for this "
     "host:",
     "tls.min_version: \"1.0\""},
    {"tls.server_name",
     "The upstream does not know this name. If it is the right server, give the name that its "
     "certificate has:",
     "tls.server_name: NAME"},
    {"tls.ca_file", "If a private CA signed the upstream's certificate, trust that CA:",
     "tls.ca_file: /path/to/ca.pem"},
    {"tls.cert_file", "The upstream wants a client certificate that it trusts. Give it one:",
     "tls.cert_file: /path/to/client.pem\ntls.key_file: /path/to/client.key"},
    {"tls.verify",
     "If this host's clock is right, have the upstream's certificate replaced. You can also "
     "turn the check off, but then anybody on the way can read and change the calls:",
     "tls.verify: false"},
    {"scheme",
     "This port may not speak TLS. Try the other settings that the error names, or dial the port "
     "that does:",
     "connect_to: HOST:PORT"},
};

static bool names_first(const struct failure *failure, const char *setting)
{
    /* The causes of other types may quote the upstream. */
    bool of_tls =
        failure->type == ERROR_TLS_CERTIFICATE_ERROR || failure->type == ERROR_TLS_ALERT_RECEIVED ||
        failure->type == ERROR_TLS_PROTOCOL_ERROR || failure->type == ERROR_CONNECTION_TERMINATED;
    const char *bracket = strrchr(failure->cause, '(');
    return of_tls && bracket && strncmp(bracket + 1, setting, strlen(setting)) == 0;
}

static void advise_on_error(struct buf *out, const struct route *route,
                            const struct failure *failure)
{
    for (size_t i = 0; i < COUNT_OF(tls_remedies); i++) {
        if (names_first(failure, tls_remedies[i].setting)) {
            buf_printf(out, "%s", tls_remedies[i].prose);
            advise_settings(out, route, "%s", tls_remedies[i].lines);
            return;
        }
    }
    switch (failure->type) {
    case ERROR_DNS_ERROR:
    case ERROR_DNS_TIMEOUT:
        buf_printf(out,
                   "Check the name and the resolver, or give the address yourself:\n\n"
                   "dns:\n  hosts:\n    \"%s\": ADDRESS",
                   route->destination.endpoint.host);
        break;
    case ERROR_CONNECTION_REFUSED:
    case ERROR_DESTINATION_IP_UNROUTABLE:
        buf_printf(out, "Check that the upstream is running, and that this host can reach it. If "
                        "it has moved, dial it where it is now:");
        advise_settings(out, route, "connect_to: HOST:PORT");
        break;
    case ERROR_PROXY_CONFIGURATION_ERROR:
        buf_printf(out, "Correct `parent` or `parent_ca_file` where it is set, or have the parent "
                        "allow this host. If the host needs no parent:");
        advise_settings(out, route, "parent: off");
        break;
    default:
        buf_printf(out, "Log the heads as they are sent and received, to see what goes wrong:");
        advise_settings(out, route, "wire_log: true");
    }
}

static void advise_failing(struct buf *out, const struct facts *facts)
{
    const struct tally *since = &facts->record->counted;
    bool mostly_hung = since->failures + since->failed_dials == 0 ||
                       2 * since->timeouts >= MAX(since->failures, 1);
    if (facts->symptoms->hanging || mostly_hung)
        advise_on_hang(out, facts->symptoms);
    else
        advise_on_error(out, facts->route, &facts->record->failure);
}

const struct finding_kind upstream_failing = {
    .code = "upstream_failing",
    .title = "The upstream is failing",
    .critical = true,
    .threshold = {MIN_FAILURES, .percent = 10},
    .observe = observe_failing,
    .note = note_failing,
    .describe = describe_failing,
    .advise = advise_failing,
};

/* upstream_5xx */

static struct signs observe_5xx(const struct facts *facts)
{
    return (struct signs){tally_5xx(facts->news), facts->news->answers};
}

static void describe_5xx(struct buf *out, const struct record *record)
{
    buf_printf(out, "%ju of the upstream's last %ju responses had a 5xx status. The latest was %u.",
               (uintmax_t)tally_5xx(&record->counted), (uintmax_t)record->counted.answers,
               record->last_5xx);
}

static void advise_5xx(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "These statuses come from the upstream, and keepwarm passed them on. Look at "
                    "its logs or its status page. To see which calls get them, log the heads:");
    advise_settings(out, facts->route, "wire_log: true");
}

const struct finding_kind upstream_5xx = {
    .code = "upstream_5xx",
    .title = "The upstream answers with 5xx",
    .critical = true,
    .threshold = {MIN_FAILURES, .percent = 10},
    .observe = observe_5xx,
    .describe = describe_5xx,
    .advise = advise_5xx,
};

/* rate_limited */

static struct signs observe_limited(const struct facts *facts)
{
    return (struct signs){facts->news->rate_limited, facts->news->answers};
}

static void describe_limited(struct buf *out, const struct record *record)
{
    buf_printf(out, "%ju of the upstream's last %ju responses had status 429 (Too Many Requests).",
               (uintmax_t)record->counted.rate_limited, (uintmax_t)record->counted.answers);
}

static void advise_limited(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "The upstream limits these calls, and keepwarm passed its answers on. Have the "
                    "app call less often, or ask for a higher quota; `keepwarm apps` shows who "
                    "calls. To see the limit and Retry-After, log the heads:");
    advise_settings(out, facts->route, "wire_log: true");
}

const struct finding_kind rate_limited = {
    .code = "rate_limited",
    .title = "The upstream answers with 429",
    .critical = true,
    .threshold = {MIN_FAILURES, .percent = 10},
    .observe = observe_limited,
    .describe = describe_limited,
    .advise = advise_limited,
};

/* stray_response */

static struct signs observe_stray(const struct facts *facts)
{
    return signs_of_state(facts->route->strays_since != 0);
}

static void describe_stray(struct buf *out, const struct record *record)
{
    buf_printf(out,
               "The upstream sent bytes that nobody asked for, which a shared connection would "
               "give to the next caller. So each client got a connection of its own, for %ju "
               "response%s.",
               COUNTED(record->counted.kept));
}

static void advise_stray(struct buf *out, const struct facts *facts)
{
    buf_printf(out,
               "The upstream may answer twice, or send more than its Content-Length. Repair it, "
               "and then share its connections again with `POST /drain?route=%s`. A change to its "
               "rule does that too, so make this one only to find the calls that cause it:",
               facts->route->name);
    advise_settings(out, facts->route, "wire_log: true");
}

const struct finding_kind stray_response = {
    .code = "stray_response",
    .title = "The upstream sends stray bytes",
    .critical = true,
    .threshold = {.count = 1},
    .observe = observe_stray,
    .describe = describe_stray,
    .advise = advise_stray,
};

/* writes_dropped */

static struct signs observe_dropped(const struct facts *facts)
{
    return (struct signs){facts->news->abandoned, facts->news->abandoned + facts->news->answers};
}

static void describe_dropped(struct buf *out, const struct record *record)
{
    buf_printf(out, "keepwarm dropped %ju write%s that the app gave up on before delivery.",
               COUNTED(record->counted.abandoned));
}

static void advise_dropped(struct buf *out, const struct facts *facts)
{
    buf_printf(out, "An app that timed out needs no change here: look for a slow or unreachable "
                    "upstream. The access log lists these requests with status 499. Only for an "
                    "app that closes on purpose, without reading the answer, deliver every write:");
    advise_settings(out, facts->route, "abandoned_writes: send");
}

const struct finding_kind writes_dropped = {
    .code = "writes_dropped",
    .title = "Abandoned writes were dropped",
    .critical = true,
    .threshold = {.count = 1},
    .observe = observe_dropped,
    .describe = describe_dropped,
    .advise = advise_dropped,
};
