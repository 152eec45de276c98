#include "proxy/capture/captured.h"

#include "net/tcp.h"

void captured_start(struct client *client)
{
    union address original;
    if (!peer_original_destination(client->stream.fd, &original))
        return;
    struct captured *captured = client->captured = xmalloc(sizeof(*captured));
    *captured = (struct captured){.original = original, .endpoint.port = address_port(&original)};
    address_set_port(&original, 0);
    address_format(&original, captured->endpoint.host);
    client->peer.captured = true;
    client->authority = xmalloc(sizeof(*client->authority));
    *client->authority = captured->endpoint;
}

void captured_free(struct captured *captured)
{
    if (captured)
        host_watch_stop(&captured->lookup);
    free(captured);
}

/* A catch-all rule counts only if the name, which has a rule too, is not this address's. */
const struct rule *captured_address_rule(const struct client *client, const struct target *target)
{
    if (!client->captured)
        return NULL;
    const struct endpoint *address = &client->captured->endpoint;
    const struct rule *rule = config_match(client_config(client), address);
    return target->is_foreign || rule_names_host(rule, address->host) ? rule : NULL;
}

/* Whether only the name's own addresses are open to it, as under an allow list. */
static bool must_be_own(const struct client *client, const struct target *target)
{
    const struct endpoint *address = &client->captured->endpoint;
    const struct rule *rule = config_match(client_config(client), address);
    return rule != target->rule && !rule_names_host(rule, address->host) &&
           (rule->settings.deny || rule_limits_users(rule));
}

/*
 * A share in the name's pool is worth a short wait. The app's reset ends the wait, because the
 * kernel does not record when a reset came, and only that time tells whether a write is wanted.
 */
static bool awaits_lookup(struct client *client, const struct target *target)
{
    struct host_watch *lookup = &client->captured->lookup;
    if (!lookup->host) {
        host_watch_endpoint(lookup, client_proxy(client)->upstreams->resolver, &target->asked,
                            &client->task);
        /* The name's route keeps the answer in the cache. */
        route_release(target_acquire_route(target, client));
    }
    if (host_lookup(lookup, &(struct failure){0}) != LOOKUP_WAITING)
        return false;
    stream_watch(&client->stream);
    return must_be_own(client, target) ||
           (host_may_answer_soon(lookup) && !peer_is_gone(client->stream.fd));
}

bool captured_locate(struct client *client, struct target *target, bool pooled)
{
    struct captured *captured = client->captured;
    if (!captured)
        return true;
    if (!target->rule->connect_to && !target->rule->settings.parent)
        target->address = &captured->original;
    if (target->address && (pooled || must_be_own(client, target))) {
        if (awaits_lookup(client, target))
            return false;
        target->is_foreign = host_has_dropped(captured->lookup.host, &captured->original);
    }
    host_watch_stop(&captured->lookup);
    return true;
}
