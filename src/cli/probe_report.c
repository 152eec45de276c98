#include "cli/probe_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/quantity.h"
#include "pool/safe_age.h"

#define LABEL "%-9s"
#define LONGEST_HINT_SECONDS 86400
/* Below the shortest idle timeout that NAT gateways and firewalls commonly have. */
#define CAUTIOUS_IDLE_TIMEOUT (30 * SECOND)

static double to_milliseconds(duration_t duration)
{
    return to_seconds(duration) * 1000;
}

/* Down to about two digits, which is all that one measurement supports. */
static duration_t round_down(duration_t duration)
{
    duration_t step = MILLISECOND;
    while (step < SECOND && duration >= 100 * step)
        step *= 10;
    return MAX(duration - duration % step, MILLISECOND);
}

static int compare_durations(const void *a, const void *b)
{
    return (*(const duration_t *)a > *(const duration_t *)b) -
           (*(const duration_t *)a < *(const duration_t *)b);
}

static duration_t median_warm_latency(const struct findings *findings)
{
    duration_t times[PROBE_REQUESTS];
    size_t count = findings->served - 1;
    for (size_t i = 0; i < count; i++)
        times[i] = findings->replies[i + 1].took;
    qsort(times, count, sizeof(*times), compare_durations);
    return times[(count - 1) / 2];
}

static void print_verdict(const struct findings *findings)
{
    static const char *const endings[] = {
        [SERIES_COMPLETE] = "",
        [SERIES_ANNOUNCED_CLOSE] = ", then the origin said that it would close",
        [SERIES_UNANNOUNCED_CLOSE] = ", then the origin hung up without notice",
        [SERIES_STRAY_BYTES] = ", then the origin sent stray bytes, such as a body for HEAD",
    };
    const char *verdict = findings->series_end == SERIES_STRAY_BYTES ? "unknown" : "no";
    printf(LABEL "%s: %u request%s on one connection%s\n", "Reuse",
           findings->served > 1 ? "yes" : verdict, findings->served,
           findings->served > 1 ? "s" : "", endings[findings->series_end]);
    if (findings->served == 1 && findings->replies[0].status >= 400)
        printf(LABEL "servers often close after an error, so try a URL where HEAD succeeds\n", "");
}

static void print_hint(struct keep_alive_hint hint)
{
    printf(LABEL "%s", "Hints",
           hint.timeout_seconds < 0 && hint.requests_left < 0 ? "none" : "Keep-Alive:");
    if (hint.timeout_seconds >= 0)
        printf(" timeout=%" PRId64 "%s", hint.timeout_seconds, hint.requests_left >= 0 ? "," : "");
    if (hint.requests_left >= 0)
        printf(" max=%" PRId64, hint.requests_left);
    putchar('\n');
}

static void print_latency(const struct findings *findings)
{
    const struct probe_dial *dial = &findings->dial;
    duration_t request = findings->replies[0].took;
    printf(LABEL "%.1f ms: DNS %.1f, TCP %.1f, ", "Cold",
           to_milliseconds(dial->dns + dial->tcp + dial->parent + dial->tls + request),
           to_milliseconds(dial->dns), to_milliseconds(dial->tcp));
    if (dial->parent)
        printf("parent %.1f, ", to_milliseconds(dial->parent));
    if (dial->tls_version)
        printf("TLS %.1f, ", to_milliseconds(dial->tls));
    printf("request %.1f\n", to_milliseconds(request));
    if (findings->served > 1)
        printf(LABEL "%.1f ms: the median of %u\n", "Warm",
               to_milliseconds(median_warm_latency(findings)), findings->served - 1);
}

void report_reuse(const struct probe_target *target, const struct findings *findings)
{
    const struct destination *to = &target->destination;
    const struct probe_reply *first = &findings->replies[0];
    const char *tls = findings->dial.tls_version;
    char route[ENDPOINT_TEXT_SIZE];
    char address[ADDRESS_TEXT_SIZE];
    printf(LABEL "%s %s %s\n", "Origin",
           endpoint_format(&to->endpoint, scheme_prefix(to->https), route),
           target->rule->settings.parent ? "through the parent at" : "at",
           address_format(&findings->dial.address, address));
    printf(LABEL "%u to HEAD, in HTTP/1.%d%s%s\n", "Answer", first->status, !first->http10,
           tls ? " over " : "", tls ? tls : "");
    print_verdict(findings);
    print_hint(first->hint);
    print_latency(findings);
}

void report_idle(const struct findings *findings)
{
    double seconds = to_seconds(findings->idled);
    if (findings->idle_end == IDLE_HUNG_UP)
        printf(LABEL "the origin hung up after %.1f s\n", "Idle", seconds);
    else if (findings->idle_end == IDLE_SURVIVED)
        printf(LABEL "still open and answering after %.1f s\n", "Idle", seconds);
    else if (findings->idle_end == IDLE_DROPPED)
        printf(LABEL "dropped in silence within %.1f s; a shorter --max-wait narrows that down\n",
               "Idle", seconds);
    else
        printf(LABEL "not tested\n", "Idle");
}

static void print_quoted(const char *prefix, struct slice text)
{
    printf("'%s", prefix);
    for (size_t i = 0; i < text.len; i++)
        printf(text.ptr[i] == '\'' ? "'%c" : "%c", text.ptr[i]);
    puts("'");
}

static void print_match(const struct destination *to)
{
    char text[ENDPOINT_TEXT_SIZE];
    destination_authority(to, text);
    printf(text[0] == '[' ? "  - match: \"%s\"\n" : "  - match: %s\n", text);
    if (to->https)
        puts("    scheme: https  # apps call http://, and keepwarm adds the TLS");
}

/* The idle age that is known to be safe and the evidence for it, or NEVER if there is none. */
static duration_t choose_idle_timeout(const struct findings *findings, const char **reason)
{
    static const char *const reasons[] = {
        [IDLE_HUNG_UP] = "a little before the origin hangs up",
        [IDLE_SURVIVED] = "within the longest wait that was tested",
        [IDLE_DROPPED] = "a guess, as the drop could not be timed",
    };
    int64_t hinted = MIN(findings->replies[0].hint.timeout_seconds, LONGEST_HINT_SECONDS);
    duration_t by_hint =
        age_before_timeout(hinted > 0 ? hinted * SECOND : NEVER, findings->dial.tcp);
    duration_t by_test = age_before_timeout(findings->idled, findings->dial.tcp);
    if (findings->idle_end == IDLE_DROPPED)
        by_test = MIN(findings->idled / 2, CAUTIOUS_IDLE_TIMEOUT);
    /* A wait that ended before the hinted time says nothing against the hint. */
    if (findings->idle_end == IDLE_NOT_TESTED ||
        (findings->idle_end == IDLE_SURVIVED && hinted > 0))
        by_test = NEVER;
    *reason = by_test < by_hint ? reasons[findings->idle_end] : "within the origin's own hint";
    return MIN(by_test, by_hint);
}

static void print_lifetimes(const struct probe_target *target, const struct findings *findings)
{
    const char *reason;
    char text[QUANTITY_TEXT_SIZE];
    duration_t idle_timeout = choose_idle_timeout(findings, &reason);
    if (idle_timeout != NEVER)
        printf("    idle_timeout: %s  # %s\n", duration_format(round_down(idle_timeout), text),
               reason);
    if (findings->series_end == SERIES_UNANNOUNCED_CLOSE)
        printf("    max_requests: %u  # the origin hangs up after that many\n", findings->served);
    if (findings->idle_end == IDLE_DROPPED) {
        struct slice path = slice_first(target->path, slice_find(target->path, '?'));
        printf("    validate_request: ");
        print_quoted("HEAD ", path.len ? path : SLICE("/"));
    }
}

void report_rule(const struct probe_target *target, const struct probe_trust *trust,
                 const struct findings *findings)
{
    if (findings->served == 1 && findings->series_end != SERIES_STRAY_BYTES)
        puts("\n# Pooling saves nothing until keep-alive is turned on at the origin.");
    else
        putchar('\n');
    if (target->rule != &target->config->defaults)
        printf("# The rule '%s' already matches this origin: add these settings to it.\n",
               target->rule->name);
    puts("upstreams:");
    print_match(&target->destination);
    print_lifetimes(target, findings);
    if (trust->insecure || trust->ca_file)
        puts("    tls:");
    if (trust->insecure)
        puts("      verify: false");
    if (trust->ca_file) {
        printf("      ca_file: ");
        print_quoted("", slice_of(trust->ca_file));
    }
}
