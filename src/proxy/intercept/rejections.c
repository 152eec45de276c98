#include "proxy/intercept/rejections.h"

#include <jansson.h>
#include <stdio.h>

#define MOST_REJECTIONS 1024

struct failed_client {
    char *key;
    char *rule_name;
    char *settings; /* of the rule and the CA, at the first failure */
    unsigned run;
    uint64_t cgroup; /* of the latest failure */
    bool settled;
    UT_hash_handle hh;
};

static char *key_of(struct client *client, const struct target *target)
{
    char who[ADDRESS_TEXT_SIZE] = "";
    union address host = client->address;
    if (peer_identify(&client->peer) != UNKNOWN_USER) {
        (void)snprintf(who, sizeof(who), "%u", client->peer.uid);
    } else if (host.any.sa_family != AF_UNIX) {
        address_set_port(&host, 0);
        address_format(&host, who);
    }
    return xasprintf("%s %s %u %s", who, target->asked.host, target->asked.port,
                     target->rule->name);
}

/* Without line numbers, so that an edit elsewhere in the file changes nothing. */
static char *settings_of(const struct config *config, const struct rule *rule)
{
    json_t *rows = config_explain(config, rule);
    json_t *values = json_pack("[s?]", config->ca ? ca_fingerprint(config->ca) : NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(values, json_object_get(json_array_get(rows, i), "value"));
    char *text = must_exist(json_dumps(values, JSON_COMPACT));
    json_decref(values);
    json_decref(rows);
    return text;
}

static struct failed_client *find(struct client *client, const struct target *target)
{
    struct failed_client *table = client_proxy(client)->rejections, *found;
    if (!table)
        return NULL;
    char *key = key_of(client, target);
    HASH_FIND_STR(table, key, found);
    free(key);
    return found;
}

static void forget(struct proxy *proxy, struct failed_client *rejection)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the head of the table has no predecessor */
    HASH_DEL(proxy->rejections, rejection);
    free(rejection->key);
    free(rejection->rule_name);
    free(rejection->settings);
    free(rejection);
}

bool rejections_add(struct client *client, const struct target *target, bool certain)
{
    struct proxy *proxy = client_proxy(client);
    struct failed_client *rejection = find(client, target);
    if (!rejection) {
        if (HASH_COUNT(proxy->rejections) == MOST_REJECTIONS)
            forget(proxy, proxy->rejections);
        rejection = xmalloc(sizeof(*rejection));
        *rejection =
            (struct failed_client){.key = key_of(client, target),
                                   .rule_name = xstrdup(target->rule->name),
                                   .settings = settings_of(proxy_config(proxy), target->rule)};
        HASH_ADD_KEYPTR(hh, proxy->rejections, rejection->key, strlen(rejection->key), rejection);
    }
    rejection->cgroup = client->peer.cgroup;
    if (!certain && ++rejection->run < FAILURES_IN_A_ROW)
        return false;
    rejection->run = 0;
    rejection->settled = true;
    return true;
}

void rejections_end_run(struct client *client, const struct target *target)
{
    struct failed_client *rejection = find(client, target);
    if (!rejection || rejection->cgroup != client->peer.cgroup)
        return;
    if (rejection->settled)
        rejection->run = 0;
    else
        forget(client_proxy(client), rejection);
}

bool rejections_are_settled(struct client *client, const struct target *target)
{
    const struct failed_client *rejection = find(client, target);
    return rejection && rejection->settled;
}

void rejections_reconfigure(struct proxy *proxy)
{
    const struct config *config = proxy_config(proxy);
    for (struct failed_client *next, *each = proxy->rejections; each; each = next) {
        next = each->hh.next;
        const struct rule *rule = config_rule_named(config, each->rule_name);
        char *settings = rule ? settings_of(config, rule) : NULL;
        if (!settings || strcmp(settings, each->settings) != 0)
            forget(proxy, each);
        free(settings);
    }
}

void rejections_clear(struct proxy *proxy)
{
    for (struct failed_client *next, *each = proxy->rejections; each; each = next) {
        next = each->hh.next;
        forget(proxy, each);
    }
}
