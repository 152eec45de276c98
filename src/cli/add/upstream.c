#include "cli/add/upstream.h"

#include <stdio.h>

#include "cli/probe_client.h"
#include "config/survey.h"
#include "proxy/intercept/decision.h"
#include "proxy/intercept/vetting.h"

static bool connects(const struct probe_target *target, struct problem *problem)
{
    struct probe_client client;
    if (!probe_client_init(&client, target, problem))
        return false;
    bool connected = probe_connect(&client, &(struct probe_dial){0}, problem);
    probe_client_destroy(&client);
    return connected;
}

static bool check_rule(const struct config *config, const struct rule *rule,
                       const struct endpoint *host, struct problem *problem)
{
    if (!rule_insists_on_interception(rule) && !rule_checks_upstream(rule))
        return true;
    struct probe_target target = {
        .config = config, .rule = rule, .tls = rule->settings.tls_context};
    rule_destination(rule, true, host, &target.destination);
    struct problem cause;
    char name[ENDPOINT_TEXT_SIZE];
    return connects(&target, &cause) ||
           fail(problem, "calls to %s would fail, as the rule %s allows no tunnel: %s",
                endpoint_format(host, "", name), rule->name, cause.text);
}

bool upstream_check(const struct site *site, const struct endpoint *host, struct problem *problem)
{
    struct problem cause;
    struct config *config = config_survey_upstreams(site->file, site->drop_in, &cause);
    /* The daemon may have variables that we lack. It refuses a real mistake at the reload. */
    if (!config) {
        printf("Skip the check of the upstream: %s\n", cause.text);
        return true;
    }
    bool works = check_rule(config, config_match(config, host), host, problem);
    for (const struct rule_match *each = config_first_match(config, host);
         works && each && each->next && rule_limits_users(each->rule); each = each->next)
        works = !each->next->rule->settings.intercept ||
                check_rule(config, each->next->rule, host, problem);
    config_unref(config);
    return works;
}
