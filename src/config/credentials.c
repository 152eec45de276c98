#include "config/credentials.h"

#include <uthash.h>

#include "config/origin.h"

/* Holds one reference, for all the rules of a snapshot that use the context. */
struct shared_context {
    struct tls_context *context;
    UT_hash_handle hh;
};

/* Settings already seen in this file, so that a thousand rules don't each read the same files. */
struct seen_settings {
    struct tls_context *context;
    UT_hash_handle hh;
};

struct loader {
    struct config *config;
    const struct config *previous;
    const struct report *report;
    struct seen_settings *seen;
    struct arena scratch;
};

static struct tls_context *find_context(const struct config *config,
                                        const struct tls_identity *identity)
{
    struct shared_context *shared = NULL;
    if (config)
        HASH_FIND(hh, config->tls_contexts, identity, sizeof(*identity), shared);
    return shared ? shared->context : NULL;
}

static struct tls_context *obtain_context(struct loader *loader,
                                          const struct tls_settings *settings)
{
    struct config *config = loader->config;
    struct tls_identity identity;
    if (!tls_identify(&identity, settings, loader->report->problem))
        return NULL;
    struct tls_context *context = find_context(config, &identity);
    if (context)
        return context;
    context = find_context(loader->previous, &identity);
    context = context ? tls_context_ref(context)
                      : tls_context_new(settings, &identity, loader->report->problem);
    if (!context)
        return NULL;
    struct shared_context *shared = arena_alloc(&config->arena, sizeof(*shared));
    shared->context = context;
    HASH_ADD_KEYPTR(hh, config->tls_contexts, &context->identity, sizeof(identity), shared);
    return context;
}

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

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool give_context(struct loader *loader, struct rule *rule)
{
    const struct tls_settings *tls = &rule->settings.tls;
    const char *key =
        arena_printf(&loader->scratch, "%d %d\n%s\n%s\n%s", tls->verify, tls->min_version,
                     or_empty(tls->ca_file), or_empty(tls->cert_file), or_empty(tls->key_file));
    struct seen_settings *seen;
    HASH_FIND_STR(loader->seen, key, seen);
    if (!seen) {
        seen = arena_alloc(&loader->scratch, sizeof(*seen));
        seen->context = obtain_context(loader, tls);
        HASH_ADD_KEYPTR(hh, loader->seen, key, strlen(key), seen);
    }
    rule->settings.tls_context = seen->context;
    return seen->context || refuse_tls(loader, rule);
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
        if (!ca_covers(config->ca, rule->matches[i].host))
            return fail_at(report, origin_of(config, &rule->matches[i]),
                           "intercept: the CA in %s does not cover %s; make one that does with "
                           "'keepwarm ca init'",
                           config->ca_cert_file, rule->matches[i].host);
    }
    return true;
}

static bool load_for_rule(struct loader *loader, struct rule *rule)
{
    return give_context(loader, rule) && check_coverage(loader->config, rule, loader->report);
}

bool credentials_load(struct config *config, const struct config *previous,
                      const struct report *report)
{
    struct loader loader = {.config = config, .previous = previous, .report = report};
    bool loaded = load_ca(config, report) && load_for_rule(&loader, &config->defaults);
    for (size_t i = 0; loaded && i < config->rule_count; i++)
        loaded = load_for_rule(&loader, &config->rules[i]);
    HASH_CLEAR(hh, loader.seen);
    arena_clear(&loader.scratch);
    return loaded;
}

void credentials_clear(struct config *config)
{
    ca_free(config->ca);
    for (struct shared_context *shared = config->tls_contexts; shared; shared = shared->hh.next)
        tls_context_unref(shared->context);
    HASH_CLEAR(hh, config->tls_contexts);
}
