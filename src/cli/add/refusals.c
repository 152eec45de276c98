#include "cli/add/refusals.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "ca/certificate.h"
#include "ca/file.h"
#include "cli/ca_trust.h"
#include "config/report.h"
#include "config/survey.h"

/* systemd.exec(5): a service with DynamicUser= may get another of these at each start. */
#define FIRST_DYNAMIC_USER 61184
#define LAST_DYNAMIC_USER 65519

static const char *file_of(const struct site *site, const struct rule *rule)
{
    return rule->drop_in ? rule->drop_in : site->file;
}

static bool check_daemon_user(const struct site *site, struct problem *problem)
{
    uid_t user = site->daemon_user;
    if (user == 0)
        return fail(problem,
                    "the daemon runs as root, so it could read the root's key and pose as any "
                    "site. Start it as another user, as in:\n"
                    "  setpriv --reuid=65534 --regid=65534 --clear-groups keepwarm -c %s",
                    site->file);
    if (site->is_service && user >= FIRST_DYNAMIC_USER && user <= LAST_DYNAMIC_USER)
        return fail(problem, "the daemon has a temporary user, which can't own the CA's key; run "
                             "systemd-sysusers, and restart keepwarm");
    return user != NO_ACCOUNT ||
           fail(problem, "cannot tell which user the daemon runs as; run this on its host, and in "
                         "its container if it has one");
}

bool site_allows_adding(const struct site *site, struct problem *problem)
{
    const char *own_ca = config_ca_file(site->others);
    if (!config_includes(site->others, site->drop_in))
        return fail(problem,
                    "%s does not include the file that add writes. Put this line in it, or add "
                    "the pattern to its include, and run this again:\n  include: conf.d/*.yaml",
                    site->file);
    return own_ca || check_daemon_user(site, problem);
}

bool site_allows_user(const struct site *site, const char *user, struct problem *problem)
{
    uid_t id = user_id_of(user);
    if (id == NO_ACCOUNT || strpbrk(user, "\"\\${"))
        return fail(problem, "there is no user %s", quote(user).text);
    return id != site->daemon_user ||
           fail(problem,
                "%s is the daemon's own user, which can't be captured; run the daemon as "
                "another user",
                user);
}

static bool check_own_ca(const char *file, const char *host, struct problem *problem)
{
    STACK_OF(X509) *chain = ca_read_chain("the CA's cert_file", file, problem);
    if (!chain)
        return false;
    bool covers = true;
    for (int i = 0; i < sk_X509_num(chain); i++)
        covers = covers && certificate_permits(sk_X509_value(chain, i), host);
    ca_chain_free(chain);
    if (!covers)
        return fail(problem,
                    "your own CA, %s, does not cover %s. Renew it, with ROOT as the folder of its "
                    "root, and run this again:\n  keepwarm ca init --root ROOT --dir %.*s '%s'",
                    file, host, (int)(strrchr(file, '/') - file), file, host);
    return ca_is_trusted(file) ||
           fail(problem,
                "this system does not trust your own CA. Run this, restart the apps that read the "
                "trust store only when they start, and add the host again:\n  keepwarm ca trust %s",
                file);
}

/* The drop-in's rule comes first, and has none of the settings of a rule that it hides. */
static bool check_rules(const struct site *site, const struct endpoint *host,
                        struct problem *problem)
{
    if (is_intercepted_by_others(site, host))
        return true;
    char name[ENDPOINT_TEXT_SIZE];
    endpoint_format(host, "", name);
    const struct rule *rule = overlapping_rule(site, host);
    if (rule && rule->settings.deny)
        return fail(problem, "the rule on line %u of %s denies %s", rule->line, file_of(site, rule),
                    name);
    if (rule && rule->match_count == 1 && strcmp(rule->matches->host, host->host) == 0 &&
        (!rule->matches->port || rule->matches->port == host->port))
        return fail(problem,
                    "the rule on line %u of %s already matches %s. Put `intercept: true` in that "
                    "rule, and run this again, which reloads",
                    rule->line, file_of(site, rule), name);
    if (rule)
        return fail(problem,
                    "a rule for %s would hide the settings of the rule on line %u of %s. Put this "
                    "above that rule, with the settings that the host needs, and run this again, "
                    "which reloads:\n  - match: \"%s\"\n    intercept: true",
                    name, rule->line, file_of(site, rule), name);
    return !site->others->defaults.settings.deny ||
           fail(problem,
                "the defaults in %s deny %s. To allow it, put this under upstreams, and run this "
                "again, which reloads:\n  - match: \"%s\"\n    deny: false\n    intercept: true",
                site->file, name, name);
}

static bool check_captured_port(const struct site *site, const struct endpoint *host,
                                struct problem *problem)
{
    const struct capture_settings *capture = &site->others->capture;
    uint16_t port = host->port ? host->port : default_port(true);
    for (size_t i = 0; i < capture->port_count; i++) {
        if (capture->ports[i].first <= port && port <= capture->ports[i].last)
            return true;
    }
    return fail(problem,
                "port %u is not captured. Put it in capture.ports in %s, and run this again", port,
                site->file);
}

bool site_allows_host(const struct site *site, const struct endpoint *host, bool captures,
                      struct problem *problem)
{
    const char *own_ca = config_ca_file(site->others);
    return check_rules(site, host, problem) &&
           (!captures || check_captured_port(site, host, problem)) &&
           (!own_ca || check_own_ca(own_ca, host->host, problem));
}

/* A CA for a name, or for its wildcard, covers the name and all below it. */
static bool plan_covers(const struct plan *plan, const char *host)
{
    const char *pattern;
    json_t *users;
    json_object_foreach (plan->hosts, pattern, users) {
        struct endpoint added = plan_host(pattern);
        const char *name = added.host[0] == '*' ? added.host + 2 : added.host;
        char *below = xasprintf("*.%s", name);
        bool covers = strcmp(name, host) == 0 || fnmatch(below, host, 0) == 0;
        free(below);
        if (covers)
            return true;
    }
    return false;
}

bool site_allows_plan(const struct site *site, const struct plan *plan, struct problem *problem)
{
    const struct config *config = site->others;
    for (size_t i = 0; !config_ca_file(config) && i < config->rule_count; i++) {
        const struct rule *rule = &config->rules[i];
        for (size_t j = 0; rule->settings.intercept && j < rule->match_count; j++) {
            if (!rule->settings.deny && !plan_covers(plan, rule->matches[j].host))
                return fail(problem,
                            "the rule on line %u of %s intercepts %s, which the CA would not "
                            "cover; take `intercept` out of that rule, or have that host added",
                            rule->line, file_of(site, rule), rule->matches[j].host);
        }
    }
    return true;
}
