#include "doctor/findings/daemon.h"

#include "doctor/findings/advice.h"
#include "proxy/capture/status.h"

void daemon_report_add(struct daemon_report *report, struct daemon_finding *finding)
{
    report->take(report, finding);
    buf_clear(&finding->evidence);
    buf_clear(&finding->advice);
}

/* no_traffic */

static void describe_no_traffic(struct buf *out, const struct overview *overview)
{
    uint64_t refused = 0;
    for (enum error_type type = 0; type < ERROR_TYPES; type++)
        refused += overview->proxy->errors[type];
    buf_printf(out, "No request has reached a route in the %s since the start.",
               brief(MAX(overview->uptime / SECOND, 1) * SECOND).text);
    if (refused > 0)
        buf_printf(out, " %ju were refused; the log says why.", (uintmax_t)refused);
}

static void append_address(struct buf *out, const struct listen_address *address)
{
    char text[LISTEN_TEXT_SIZE];
    log_append_escaped(out, slice_of(listen_address_format(address, text)));
}

/* As one word for a shell, which would expand an IPv6 address's brackets. */
static void append_address_argument(struct buf *out, const struct listen_address *address)
{
    struct buf word = {0};
    append_address(&word, address);
    struct slice text = buf_slice(&word);
    bool plain = address->ip.any.sa_family == AF_INET;
    buf_printf(out, "%s", plain ? "" : "'");
    for (size_t i = 0; i < text.len; i++)
        buf_append(out, text.ptr[i] == '\'' ? SLICE("'\\''") : (struct slice){text.ptr + i, 1});
    buf_printf(out, "%s", plain ? "" : "'");
    buf_clear(&word);
}

static void advise_no_traffic(struct buf *out, const struct config *config)
{
    struct buf option = {0};
    if (config->admin) {
        buf_printf(&option, " --admin ");
        append_address_argument(&option, config->admin);
    }
    buf_printf(out,
               "Many clients ignore http_proxy in silence. Run the app with `keepwarm exec%.*s -- "
               "COMMAND`, or from a shell that has run `eval \"$(keepwarm env%.*s)\"`. The proxy "
               "listens here:\n\nlisten:",
               SLICE_ARGS(buf_slice(&option)), SLICE_ARGS(buf_slice(&option)));
    buf_clear(&option);
    for (size_t i = 0; i < config->listen.count; i++) {
        buf_printf(out, "\n  - \"");
        append_address(out, &config->listen.addresses[i]);
        buf_printf(out, "\"");
    }
}

static void find_no_traffic(struct daemon_report *report)
{
    /* A CONNECT that failed, or a request that was denied, shows only as an error. */
    const struct tally *total = &report->monitor->total.counted;
    if (total->requests + total->tunnels + total->errors + total->rejected_certificates > 0)
        return;
    struct daemon_finding finding = {"No traffic yet", .began = report->monitor->started_at};
    describe_no_traffic(&finding.evidence, report->overview);
    advise_no_traffic(&finding.advice, report->overview->upstreams->config);
    daemon_report_add(report, &finding);
}

/* capture_paused */

static void find_paused_capture(struct daemon_report *report)
{
    struct capture_status capture = capture_status(report->overview->clients);
    if (!capture.pause_reason)
        return;
    struct daemon_finding finding = {
        "Capture is paused", .began = wall_now() - (report->overview->now - capture.paused_since)};
    buf_printf(&finding.evidence, "Apps connect directly, so nothing of theirs is pooled: ");
    log_append_escaped(&finding.evidence, slice_of(capture.pause_reason));
    buf_printf(&finding.evidence, ".");
    buf_printf(&finding.advice,
               "Capture resumes by itself once the cause is gone, and `systemctl status "
               "keepwarm-capture` shows its log. If you no longer want it, name nobody:\n\n"
               "capture:\n  users: []\n  groups: []");
    daemon_report_add(report, &finding);
}

const struct daemon_finding_kind daemon_finding_kinds[] = {
    {"capture_paused", find_paused_capture},
    {"certificate_expiring", find_expiring_certificates},
    {"no_traffic", find_no_traffic},
    {0},
};
