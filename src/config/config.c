/* What a snapshot says about one client or request. */
#include "config/config.h"

bool config_allows_client(const struct config *config, const union address *client)
{
    if (client->any.sa_family == AF_UNIX)
        return true;
    for (size_t i = 0; i < config->allow_count; i++) {
        if (network_contains(&config->allow[i], client))
            return true;
    }
    return false;
}

bool config_allows_connect_port(const struct config *config, uint16_t port)
{
    for (size_t i = 0; i < config->connect_port_count; i++) {
        if (port >= config->connect_ports[i].first && port <= config->connect_ports[i].last)
            return true;
    }
    return false;
}

const char *destination_authority(const struct destination *destination,
                                  char text[ENDPOINT_TEXT_SIZE])
{
    struct endpoint endpoint = destination->endpoint;
    if (endpoint.port == default_port(destination->https))
        endpoint.port = 0;
    return endpoint_format(&endpoint, "", text);
}

void rule_destination(const struct rule *rule, bool https, const struct endpoint *asked,
                      struct destination *destination)
{
    bool upgraded = !https && rule->settings.scheme == SCHEME_HTTPS;
    destination->https = https || upgraded;
    destination->endpoint = *asked;
    /* With connect_to the name is never looked up, so its trailing dot changes nothing. */
    if (rule->connect_to)
        destination->endpoint.absolute = false;
    if (upgraded && asked->port == default_port(false))
        destination->endpoint.port = default_port(true);
}

struct endpoint rule_target(const struct rule *rule, size_t index,
                            const struct destination *destination)
{
    struct endpoint target = rule->connect_to ? rule->connect_to[index] : destination->endpoint;
    if (target.port == 0)
        target.port = destination->endpoint.port;
    return target;
}

bool rule_fixed_destination(const struct rule *rule, size_t index, struct destination *destination)
{
    struct endpoint asked = rule->matches[index];
    if (!endpoint_is_one_host(&asked))
        return false;
    if (asked.port == 0)
        asked.port = default_port(rule->settings.intercept);
    bool https = rule->settings.intercept && asked.port != default_port(false);
    rule_destination(rule, https, &asked, destination);
    return true;
}

bool rule_limits_users(const struct rule *rule)
{
    return !account_list_find(&rule->settings.users, NO_ACCOUNT);
}

bool rule_names_host(const struct rule *rule, const char *host)
{
    for (size_t i = 0; i < rule->match_count; i++) {
        if (strcmp(rule->matches[i].host, host) == 0)
            return true;
    }
    return false;
}
