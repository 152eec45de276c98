/* keepwarm probe: how an origin treats a connection that is kept open. */
#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/probe_report.h"
#include "config/quantity.h"

/* Just past 120 s, the longest idle timeout that is common. */
#define DEFAULT_MAX_WAIT "130s"
#define PROGRESS_LINE_PERIOD (10 * SECOND)

struct probe_request {
    struct url url;
    const char *config_path;
    struct probe_trust trust;
    duration_t max_wait;
};

/* Sends requests on one connection for as long as the origin allows. */
static bool test_reuse(struct probe_client *client, struct findings *findings,
                       struct problem *problem)
{
    if (!probe_connect(client, &findings->dial, problem))
        return false;
    while (findings->served < PROBE_REQUESTS && findings->series_end == SERIES_COMPLETE) {
        struct probe_reply *reply = &findings->replies[findings->served];
        enum probe_outcome outcome = probe_ask(client, reply, problem);
        if (outcome != PROBE_ANSWERED && (findings->served == 0 || outcome == PROBE_SILENCE))
            return false;
        findings->served += outcome == PROBE_ANSWERED;
        if (outcome == PROBE_ANSWERED && (!reply->keep_alive || reply->hint.requests_left == 0))
            findings->series_end = SERIES_ANNOUNCED_CLOSE;
        else if (outcome == PROBE_GARBLED || buf_len(&client->input) > 0)
            findings->series_end = SERIES_STRAY_BYTES;
        else if (outcome == PROBE_HUNG_UP)
            findings->series_end = SERIES_UNANNOUNCED_CLOSE;
    }
    return true;
}

/* Whether the connection lasted for all of `max_wait`. Shows progress on standard error. */
static bool wait_idle(struct probe_client *client, duration_t max_wait, duration_t *idled)
{
    bool terminal = isatty(STDERR_FILENO);
    duration_t period = terminal ? SECOND : PROGRESS_LINE_PERIOD;
    mono_t began = clock_now();
    bool open = true;
    for (duration_t waited = 0; open && waited < max_wait; waited += period) {
        (void)fprintf(stderr, "Waiting for the origin to hang up: %.0f s of %g s%c",
                      to_seconds(waited), to_seconds(max_wait), terminal ? '\r' : '\n');
        open = probe_stays_idle(client, began + MIN(waited + period, max_wait));
    }
    *idled = open ? max_wait : clock_now() - began;
    if (terminal)
        (void)fputs("\033[K", stderr);
    return open;
}

/* On a new connection, so that a limit on requests is not taken for a timeout. */
static bool test_idle(struct probe_client *client, duration_t max_wait, struct findings *findings,
                      struct problem *problem)
{
    struct probe_reply reply;
    if (!probe_connect(client, &(struct probe_dial){0}, problem) ||
        probe_ask(client, &reply, problem) != PROBE_ANSWERED)
        return false;
    if (!reply.keep_alive)
        return true;
    if (!wait_idle(client, max_wait, &findings->idled))
        findings->idle_end = IDLE_HUNG_UP;
    else if (probe_ask(client, &reply, problem) == PROBE_ANSWERED)
        findings->idle_end = IDLE_SURVIVED;
    else
        findings->idle_end = IDLE_DROPPED;
    return true;
}

static bool run_tests(struct probe_client *client, const struct probe_request *request,
                      struct problem *problem)
{
    struct findings findings = {0};
    if (!test_reuse(client, &findings, problem))
        return false;
    report_reuse(client->target, &findings);
    (void)fflush(stdout);
    if (findings.served > 1 && request->max_wait > 0 &&
        !test_idle(client, request->max_wait, &findings, problem))
        return false;
    report_idle(&findings);
    report_rule(client->target, &request->trust, &findings);
    return true;
}

static bool probe_target(const struct probe_target *target, const struct probe_request *request,
                         struct problem *problem)
{
    struct probe_client client;
    if (!probe_client_init(&client, target, problem))
        return false;
    struct problem cause;
    bool done = run_tests(&client, request, &cause);
    probe_client_destroy(&client);
    const struct destination *to = &target->destination;
    char route[ENDPOINT_TEXT_SIZE];
    return done ||
           fail(problem, "%s: %s", endpoint_format(&to->endpoint, scheme_prefix(to->https), route),
                cause.text);
}

static struct tls_context *choose_tls(const struct route_settings *settings,
                                      const struct probe_trust *trust, struct problem *problem)
{
    if (!trust->ca_file && !trust->insecure)
        return tls_context_ref(settings->tls_context);
    struct tls_settings tls = settings->tls;
    tls.verify = !trust->insecure;
    if (trust->ca_file)
        tls.ca_file = (char *)trust->ca_file;
    struct tls_contexts *contexts = tls_contexts_new();
    struct tls_context *context = tls_contexts_get(contexts, NULL, &tls, problem);
    if (context)
        tls_context_ref(context);
    tls_contexts_free(contexts);
    return context;
}

static bool probe_with(const struct config *config, const struct probe_request *request,
                       struct problem *problem)
{
    const struct url *url = &request->url;
    const struct rule *rule = config_match(config, &url->endpoint);
    struct probe_target target = {.path = url->path, .config = config, .rule = rule};
    rule_destination(rule, url->https, &url->endpoint, &target.destination);
    target.tls = choose_tls(&rule->settings, &request->trust, problem);
    bool done = target.tls && probe_target(&target, request, problem);
    tls_context_unref(target.tls);
    return done;
}

static bool probe(struct probe_request request, struct problem *problem)
{
    /* In the printed rule, a relative path would start at another folder. */
    char ca_file[PATH_MAX];
    if (request.trust.ca_file && !realpath(request.trust.ca_file, ca_file))
        return fail(problem, "cannot read %s: %s", request.trust.ca_file, strerror(errno));
    if (request.trust.ca_file)
        request.trust.ca_file = ca_file;
    struct config *config =
        config_load(&(struct config_source){.path = request.config_path}, problem);
    bool done = config && probe_with(config, &request, problem);
    config_unref(config);
    return done;
}

static const char *parse_target(struct url *url, const char *text)
{
    for (const char *byte = text; *byte; byte++) {
        if (iscntrl((unsigned char)*byte) || *byte == ' ')
            return "the URL holds a space or a control character; write a space as %20";
    }
    return url_parse(url, slice_of(text));
}

/* A bare number is seconds here, as it is for sleep(1) and timeout(1). */
static bool parse_wait(duration_t *wait, const char *text, struct problem *problem)
{
    bool bare = *text && text[strspn(text, "0123456789.")] == '\0';
    char *with_unit = xasprintf("%s%s", text, bare ? "s" : "");
    bool parsed = duration_parse(wait, with_unit, problem);
    free(with_unit);
    return parsed;
}

int cli_probe(int argc, char **argv)
{
    struct probe_request request = {0};
    const char *max_wait = DEFAULT_MAX_WAIT;
    const struct cli_option options[] = {
        {"max-wait", 0, "TIME",
         "How long to stay idle; 0 skips that (default " DEFAULT_MAX_WAIT ")", .value = &max_wait},
        {"config", 'c', "FILE", "Use this file's DNS, TLS and parent settings",
         .value = &request.config_path},
        {"ca-file", 0, "FILE", "Trust these certificates", .value = &request.trust.ca_file},
        {"insecure", 'k', NULL, "Accept any certificate", .flag = &request.trust.insecure},
        {0},
    };
    const struct usage usage = {
        .command = "probe",
        .synopsis = "[OPTION]... URL",
        .about = "Sends a few HEAD requests to an upstream, measures its idle timeout,\n"
                 "and prints a rule for your file. It needs no daemon.",
        .options = options,
        .min_operands = 1,
        .max_operands = 1,
    };
    const char *fault = parse_target(&request.url, options_parse(&usage, argc, argv)[0]);
    if (fault)
        return usage_error(&usage, "%s", fault);
    struct problem problem;
    if (!parse_wait(&request.max_wait, max_wait, &problem))
        return usage_error(&usage, "--max-wait: %s", problem.text);
    (void)signal(SIGPIPE, SIG_IGN);
    return probe(request, &problem) ? EXIT_FINE : report_failure(&problem);
}
