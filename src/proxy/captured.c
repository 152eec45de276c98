#include "proxy/captured.h"

/* After this a request goes to the app's address, without a share in the name's pool. */
#define LOOKUP_PATIENCE (500 * MILLISECOND)

static struct endpoint endpoint_at(const union address *address)
{
    struct endpoint endpoint = {.port = address_port(address)};
    union address ip = *address;
    address_set_port(&ip, 0);
    address_format(&ip, endpoint.host);
    return endpoint;
}

bool captured_start(struct client *client)
{
    union address original;
    if (!peer_original_destination(client->stream.fd, &original))
        return false;
    client->peer.captured = true;
    client->captured = xmalloc(sizeof(*client->captured));
    *client->captured = (struct captured){.original = original};
    client->authority = xmalloc(sizeof(*client->authority));
    *client->authority = endpoint_at(&original);
    return true;
}

void captured_free(struct captured *captured)
{
    if (captured)
        host_watch_stop(&captured->lookup);
    free(captured);
}

const struct rule *captured_address_rule(const struct client *client, bool *by_name)
{
    struct endpoint address = endpoint_at(&client->captured->original);
    const struct rule *rule = config_match(client_config(client), &address);
    *by_name = rule_names_host(rule, address.host);
    return rule;
}

/* Whether only the name's own addresses are open to it, as under an allow list. */
static bool must_be_own(const struct client *client, const struct target *target)
{
    bool by_name;
    const struct rule *rule = captured_address_rule(client, &by_name);
    return !by_name && rule != target->rule && (rule->settings.deny || rule_limits_users(rule));
}

static void start_lookup(struct client *client, const struct target *target)
{
    struct upstreams *upstreams = client_proxy(client)->upstreams;
    struct captured *captured = client->captured;
    host_watch_endpoint(&captured->lookup, upstreams->resolver, &target->asked, &client->task);
    captured->lookup_ends = task_now(&client->task) + LOOKUP_PATIENCE;
    /* The name's route keeps the answer in the cache. */
    route_release(route_acquire(upstreams, target->rule, target->https, &target->asked));
}

bool captured_locate(struct client *client, struct target *target, bool pooled)
{
    struct captured *captured = client->captured;
    if (!captured)
        return true;
    if (target->rule->connect_to || target->rule->settings.parent) {
        host_watch_stop(&captured->lookup); /* a reload may have come while it waited */
        return true;
    }
    bool is_guarded = must_be_own(client, target);
    if (pooled || is_guarded) {
        if (!captured->lookup.host)
            start_lookup(client, target);
        enum lookup_result result = host_lookup(&captured->lookup, &(struct failure){0});
        if (result == LOOKUP_WAITING &&
            (is_guarded || !task_due(&client->task, captured->lookup_ends)))
            return false;
        target->is_foreign = host_has_dropped(captured->lookup.host, &captured->original);
    }
    host_watch_stop(&captured->lookup);
    target->address = !pooled || target->is_foreign ? &captured->original : NULL;
    target->is_pooled = pooled;
    return true;
}

bool captured_has_looped(struct client *client, const struct target *target,
                         const struct client_hello *hello)
{
    struct proxy *proxy = client_proxy(client);
    if (!client->captured || !target->rule->settings.parent || !hello->random)
        return false;
    for (size_t i = 0; i < COUNT_OF(proxy->hellos); i++) {
        if (proxy->hellos[i] == hello->random)
            return true;
    }
    proxy->hellos[proxy->hello_count++ % COUNT_OF(proxy->hellos)] = hello->random;
    return false;
}
