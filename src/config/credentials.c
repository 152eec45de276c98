#include "config/credentials.h"

#include "config/origin.h"

struct loader {
    struct config *config;
    const struct tls_contexts *previous;
    const struct report *report;
};

/* A problem with a file names the key at fault before any other. */
static bool blames(const struct problem *problem, const char *key)
{
    const char *first = strstr(problem->text, "_file ");
    const char *named = strstr(problem->text, key);
    return first && named && named < first;
}

static bool refuse_tls(const struct loader *loader, const struct rule *rule)
{
    const struct problem *problem = loader->report->problem;
    const struct tls_settings *tls = &rule->settings.tls;
    const void *field = blames(problem, "key_file")    ? &tls->key_file
                        : blames(problem, "cert_file") ? &tls->cert_file
                                                       : &tls->ca_file;
    return fail_at(loader->report, origin_of_setting(loader->config, rule, field), "%s",
                   problem->text);
}

static bool give_context(struct loader *loader, struct rule *rule)
{
    rule->settings.tls_context = tls_contexts_get(loader->config->tls_contexts, loader->previous,
                                                  &rule->settings.tls, loader->report->problem);
    return rule->settings.tls_context || refuse_tls(loader, rule);
}

/* The rule's own TLS settings are for its upstreams, and none of them applies here. */
static bool give_parent_context(struct loader *loader, struct rule *rule)
{
    struct route_settings *settings = &rule->settings;
    struct problem *problem = loader->report->problem;
    settings->parent_tls_context = NULL;
    if (!settings->parent || settings->parent->kind != PARENT_HTTPS)
        return true;
    const struct tls_settings tls = {
        .verify = true, .ca_file = settings->parent_ca_file, .min_version = TLS_SYSTEM_VERSION};
    settings->parent_tls_context =
        tls_contexts_get(loader->config->tls_contexts, loader->previous, &tls, problem);
    return settings->parent_tls_context ||
           fail_at(loader->report,
                   origin_of_setting(loader->config, rule, &settings->parent_ca_file),
                   "parent_ca_file: %s", problem->text);
}

static bool load_ca(struct config *config, const struct report *report)
{
    if (!config->ca_cert_file)
        return true;
    config->ca = ca_load(config->ca_cert_file, config->ca_key_file, report->problem);
    if (config->ca)
        return true;
    bool is_key = blames(report->problem, "key_file");
    return fail_at(report, origin_of(config, is_key ? &config->ca_key_file : &config->ca_cert_file),
                   "%s", report->problem->text);
}

static bool check_coverage(const struct config *config, const struct rule *rule,
                           const struct report *report)
{
    if (!rule->settings.intercept || rule->settings.deny)
        return true;
    if (rule == &config->defaults && !ca_covers(config->ca, "*"))
        return fail_at(report, origin_of(config, &rule->settings.intercept),
                       "intercept under defaults is for every host, which the CA does not cover; "
                       "set it on a rule");
    for (size_t i = 0; i < rule->match_count; i++) {
        if (endpoint_is_network(&rule->matches[i]))
            return fail_at(report, origin_of(config, &rule->matches[i]),
                           "intercept takes names and single addresses, not a network such as %s; "
                           "give that a rule with intercept: false",
                           rule->matches[i].host);
        if (!ca_covers(config->ca, rule->matches[i].host))
            return fail_at(report, origin_of(config, &rule->matches[i]),
                           "intercept: the CA in %s does not cover %s; renew it with the "
                           "command that made it, 'keepwarm add' or 'keepwarm ca init'",
                           config->ca_cert_file, rule->matches[i].host);
    }
    return true;
}

static bool check_all_coverage(const struct config *config, const struct report *report)
{
    bool covered = check_coverage(config, &config->defaults, report);
    for (size_t i = 0; covered && i < config->rule_count; i++)
        covered = check_coverage(config, &config->rules[i], report);
    return covered;
}

static bool load_for_rule(struct loader *loader, struct rule *rule)
{
    return give_context(loader, rule) && give_parent_context(loader, rule);
}

static bool load_for_rules(struct loader *loader)
{
    struct config *config = loader->config;
    config->tls_contexts = tls_contexts_new();
    bool loaded = load_for_rule(loader, &config->defaults);
    for (size_t i = 0; loaded && i < config->rule_count; i++)
        loaded = load_for_rule(loader, &config->rules[i]);
    return loaded;
}

bool credentials_load_for_upstreams(struct config *config, const struct report *report)
{
    return load_for_rules(&(struct loader){config, NULL, report});
}

bool credentials_load(struct config *config, const struct config *previous,
                      const struct report *report)
{
    struct loader loader = {config, previous ? previous->tls_contexts : NULL, report};
    return load_ca(config, report) && load_for_rules(&loader) && check_all_coverage(config, report);
}

void credentials_clear(struct config *config)
{
    ca_free(config->ca);
    tls_contexts_free(config->tls_contexts);
}
