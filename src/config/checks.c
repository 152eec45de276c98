#include "config/checks.h"

#include "config/key_readers.h"
#include "config/origin.h"
#include "config/rule_index.h"

#define MAX_LISTENERS 1024

struct checker {
    struct config *config;
    const struct report *report;
    const struct listen_address *listeners[MAX_LISTENERS];
    size_t listener_count;
};

static bool is_set_here(const struct checker *checker, const void *field)
{
    return origin_of(checker->config, field).line > 0;
}

/* Where to point for two settings that clash: at the first, unless the rule set only the second. */
static struct position clash_at(const struct checker *checker, const struct rule *rule,
                                const void *first, const void *second)
{
    bool only_second = !is_set_here(checker, first) && is_set_here(checker, second);
    return origin_of_setting(checker->config, rule, only_second ? second : first);
}

static bool check_min_idle(const struct checker *checker, const struct rule *rule)
{
    const struct pool_limits *pool = &rule->settings.pool;
    const struct report *report = checker->report;
    unsigned max_total = checker->config->limits.max_total;
    if (pool->min_idle > pool->max_per_route)
        return fail_at(report, clash_at(checker, rule, &pool->min_idle, &pool->max_per_route),
                       "min_idle (%u) is above max_per_route (%u)", pool->min_idle,
                       pool->max_per_route);
    if (pool->min_idle > max_total)
        return fail_at(report, origin_of_setting(checker->config, rule, &pool->min_idle),
                       "min_idle (%u) is above limits.max_total (%u)", pool->min_idle, max_total);
    if (pool->min_idle > 0 && pool->ttl == 0)
        return fail_at(report, clash_at(checker, rule, &pool->min_idle, &pool->ttl),
                       "min_idle (%u) keeps connections ready, but ttl 0 lets none be kept",
                       pool->min_idle);
    return true;
}

static bool check_key_pair(const struct checker *checker, char *const *cert_file,
                           char *const *key_file)
{
    struct position cert_at = origin_of(checker->config, cert_file);
    struct position key_at = origin_of(checker->config, key_file);
    if (*cert_file && !*key_file)
        return fail_at(checker->report, cert_at.line ? cert_at : key_at,
                       "cert_file needs key_file; if one file holds both, name it twice");
    if (*key_file && !*cert_file)
        return fail_at(checker->report, key_at.line ? key_at : cert_at,
                       "key_file needs cert_file; for no certificate, set both to off");
    return true;
}

static bool add_listener(struct checker *checker, const struct listen_address *address)
{
    struct position at = origin_of(checker->config, address);
    if (checker->listener_count == MAX_LISTENERS)
        return fail_at(checker->report, at, "there are more than %d listeners", MAX_LISTENERS);
    for (size_t i = 0; i < checker->listener_count; i++) {
        const struct listen_address *other = checker->listeners[i];
        if (!listen_address_equal(address, other) && !listen_address_overlaps(address, other))
            continue;
        char text[2][LISTEN_TEXT_SIZE];
        const struct listen_address *admin = checker->config->admin;
        return fail_at(checker->report, at.line ? at : origin_of(checker->config, other),
                       "%s %s clashes with listen %s; each listener needs an address of its own",
                       address == admin ? "admin" : "listen",
                       listen_address_format(address, text[0]),
                       listen_address_format(other, text[1]));
    }
    checker->listeners[checker->listener_count++] = address;
    return true;
}

static bool add_listeners(struct checker *checker, const struct listen_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (!add_listener(checker, &list->addresses[i]))
            return false;
    }
    return true;
}

static bool check_users(const struct checker *checker, const struct rule *rule)
{
    const struct account_list *users = &rule->settings.users;
    struct position at = origin_of_setting(checker->config, rule, &users->items);
    if (users->count == 0)
        return fail_at(checker->report, at,
                       "users names nobody; write any for everybody, or deny: true for nobody");
    return users->count == 1 || rule_limits_users(rule) ||
           fail_at(checker->report, at, "users has both any and names; keep one or the other");
}

static bool check_rule_listeners(struct checker *checker, const struct rule *rule)
{
    if (rule->listen.count > 0 && (rule->match_count > 1 || !endpoint_is_one_host(rule->matches)))
        return fail_at(checker->report, origin_of(checker->config, &rule->listen.addresses),
                       "listen leads to one host, so the rule's match can't be %s",
                       rule->match_count > 1 ? "a list" : "a wildcard or a network");
    return add_listeners(checker, &rule->listen);
}

static bool check_intercept(const struct checker *checker, const struct rule *rule)
{
    const struct config *config = checker->config;
    return !rule->settings.intercept || config->ca_cert_file ||
           fail_at(checker->report, origin_of_setting(config, rule, &rule->settings.intercept),
                   "intercept needs ca.cert_file and ca.key_file; make them with "
                   "'keepwarm add HOST' or 'keepwarm ca init --root ROOT --dir DIR HOST...'");
}

static void warn_of_hidden_matches(struct checker *checker, const struct rule *rule)
{
    for (size_t i = 0; i < rule->match_count; i++) {
        if (rule->listen.count > 0 || config_leads_to(checker->config, &rule->matches[i], rule))
            continue;
        const struct rule *winner = config_match(checker->config, &rule->matches[i]);
        char match[ENDPOINT_TEXT_SIZE];
        struct position at = origin_of(checker->config, &rule->matches[i]);
        warn_at(checker->config, &rule->matches[i],
                "%s never gets this far: the rule on %s matches it first",
                endpoint_format(&rule->matches[i], "", match),
                line_seen_from(origin_of(checker->config, &winner->matches), at).text);
    }
}

static void warn_of_idle_settings(struct checker *checker, const struct rule *rule)
{
    const struct route_settings *settings = &rule->settings;
    if (is_set_here(checker, &settings->rewrite_to_http) && settings->rewrite_to_http &&
        settings->scheme != SCHEME_HTTPS && !settings->intercept)
        warn_at(checker->config, &settings->rewrite_to_http,
                "rewrite_to_http has no effect without scheme: https");
    if (is_set_here(checker, &settings->validate_request) && settings->validate_request &&
        settings->pool.validate_after_inactivity == NEVER)
        warn_at(checker->config, &settings->validate_request,
                "validate_request is never sent, because validate_after_inactivity is off");
    if (is_set_here(checker, &settings->parent_ca_file) && settings->parent_ca_file &&
        !(settings->parent && settings->parent->kind == PARENT_HTTPS))
        warn_at(checker->config, &settings->parent_ca_file,
                "parent_ca_file has no effect unless the parent is https://");
    if (rule->listen.count > 0 && settings->deny)
        warn_at(checker->config, &rule->listen.addresses,
                "every request to this port is refused by deny");
}

static void warn_of_closed_listeners(struct checker *checker)
{
    if (is_set_here(checker, &checker->config->allow))
        return;
    for (size_t i = 0; i < checker->listener_count; i++) {
        const struct listen_address *address = checker->listeners[i];
        if (!listen_address_is_unix(address) && !address_is_loopback(&address->ip))
            warn_at(checker->config, address,
                    "other hosts can reach this listener, but allow admits only "
                    "loopback clients; add their networks to it");
    }
}

static struct position capture_position(const struct config *config)
{
    const struct capture_settings *capture = &config->capture;
    struct position port = origin_of(config, &capture->port);
    const struct account_list *named = capture->users.count ? &capture->users : &capture->groups;
    return port.line ? port : origin_of(config, &named->items);
}

bool capture_checks_pass(struct config *config, const struct report *report)
{
    static const char *const ips[CAPTURE_LISTENERS] = {"127.0.0.1", "::1"};
    struct capture_settings *capture = &config->capture;
    size_t accounts = capture->users.count + capture->groups.count;
    if (accounts == 0)
        return true;
    if (capture->port_count == 0)
        return fail_at(report, origin_of(config, &capture->ports),
                       "capture.ports is empty, so nothing would be captured");
    if (MAX(MAX(accounts, capture->except_count), capture->port_count) > MAX_CAPTURE_ITEMS)
        return fail_at(report, capture_position(config), "a list in capture has more than %d items",
                       MAX_CAPTURE_ITEMS);
    struct listen_list *listen = &capture->listen;
    listen->addresses = arena_alloc(&config->arena, CAPTURE_LISTENERS * sizeof(*listen->addresses));
    for (; listen->count < CAPTURE_LISTENERS; listen->count++)
        address_parse(&listen->addresses[listen->count].ip, ips[listen->count], capture->port);
    return true;
}

static bool check_capture_port(const struct checker *checker)
{
    const struct listen_list *own = &checker->config->capture.listen;
    for (size_t i = 0; i < own->count * checker->listener_count; i++) {
        const struct listen_address *address = &own->addresses[i % own->count];
        const struct listen_address *other = checker->listeners[i / own->count];
        if (listen_address_equal(address, other) || listen_address_overlaps(address, other))
            return fail_at(checker->report, capture_position(checker->config),
                           "capture.port clashes with %s; it needs a port of its own",
                           listen_address_format(other, (char[LISTEN_TEXT_SIZE]){0}));
    }
    return true;
}

/* The setting by which a rule keeps somebody out, or NULL. */
static const char *restriction_of(const struct rule *rule)
{
    if (rule->settings.deny)
        return "deny";
    return rule_limits_users(rule) ? "users" : NULL;
}

/* Drop-ins come first, so one could undo a restriction that the main file makes. */
static bool check_overlap(const struct overlap *overlap, const void *context)
{
    const struct checker *checker = context;
    const char *restriction = restriction_of(overlap->main);
    if (!restriction)
        return true;
    char text[2][ENDPOINT_TEXT_SIZE];
    struct position at = origin_of(checker->config, overlap->included);
    return fail_at(checker->report, at,
                   "%s would take %s from the rule on %s, which has %s; only that file can make "
                   "an exception to it",
                   endpoint_format(overlap->included, "", text[0]),
                   endpoint_format(&overlap->hosts, "", text[1]),
                   line_seen_from(origin_of(checker->config, &overlap->main->matches), at).text,
                   restriction);
}

static bool check_rule(struct checker *checker, const struct rule *rule)
{
    checker->config->limits_users |=
        rule_limits_users(rule) || rule_defaults_to_key_readers(checker->config, rule);
    return check_min_idle(checker, rule) && check_users(checker, rule) &&
           check_intercept(checker, rule) && check_rule_listeners(checker, rule);
}

bool key_pair_checks_pass(struct config *config, const struct report *report)
{
    struct checker checker = {.config = config, .report = report};
    const struct tls_settings *tls = &config->defaults.settings.tls;
    bool paired = check_key_pair(&checker, &tls->cert_file, &tls->key_file);
    for (size_t i = 0; paired && i < config->rule_count; i++) {
        tls = &config->rules[i].settings.tls;
        paired = check_key_pair(&checker, &tls->cert_file, &tls->key_file);
    }
    return paired;
}

bool checks_pass(struct config *config, const struct report *report)
{
    struct checker checker = {.config = config, .report = report};
    if (!capture_checks_pass(config, report) || !key_pair_checks_pass(config, report) ||
        !check_key_pair(&checker, &config->ca_cert_file, &config->ca_key_file) ||
        !add_listeners(&checker, &config->listen) || !check_rule(&checker, &config->defaults))
        return false;
    for (size_t i = 0; i < config->rule_count; i++) {
        if (!check_rule(&checker, &config->rules[i]))
            return false;
        warn_of_hidden_matches(&checker, &config->rules[i]);
        warn_of_idle_settings(&checker, &config->rules[i]);
    }
    if (!rule_index_each_overlap(config, check_overlap, &checker))
        return false;
    if (checker.listener_count == 0)
        return fail_at(report, origin_of(config, &config->listen.addresses),
                       "listen is empty, and no rule has a listener of its own");
    warn_of_closed_listeners(&checker);
    return (!config->admin || add_listener(&checker, config->admin)) &&
           check_capture_port(&checker);
}
