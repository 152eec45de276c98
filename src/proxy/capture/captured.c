#include "proxy/capture/captured.h"

#include <linux/netfilter_ipv4.h>

/* False for a client that dialled the capture port itself. */
static bool find_destination(const struct client *client, union address *destination)
{
    const union address *own = &client->listener->address;
    if (!peer_dialled(client->stream.fd, destination))
        return false;
    /* Version 0.2 captured with NAT, and an upgrade inherits the clients that it had queued. */
    if (address_equal(destination, own))
        getsockopt(client->stream.fd, own->any.sa_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   SO_ORIGINAL_DST, destination, &(socklen_t){sizeof(*destination)});
    return !address_equal(destination, own);
}

void captured_start(struct client *client)
{
    union address original;
    if (!find_destination(client, &original))
        return;
    struct captured *captured = client->captured = xmalloc(sizeof(*captured));
    *captured = (struct captured){.pair = {original, client->address},
                                  .endpoint.port = address_port(&original)};
    address_set_port(&original, 0);
    address_format(&original, captured->endpoint.host);
    client->authority = xmalloc(sizeof(*client->authority));
    *client->authority = captured->endpoint;
}

void captured_free(struct captured *captured)
{
    if (captured)
        host_watch_stop(&captured->lookup);
    free(captured);
}

bool captured_check_scheme(const struct client *client, const struct target *target,
                           struct failure *failure)
{
    return !client->captured || client->stream.tls ||
           (!target->asked_for_tls && target->rule->settings.scheme != SCHEME_HTTPS) ||
           denied(failure,
                  "capture never adds TLS, since it fails open; call https://, or use the "
                  "proxy setting (http_proxy) or a port of the rule's own (scheme, listen)");
}

/* The host in a malformed head's URL, or else in its first Host that can be read. */
static bool find_name(struct slice head, struct endpoint *name)
{
    struct slice line = slice_split(&head, '\n');
    slice_split(&line, ' ');
    struct url url;
    if (!url_parse(&url, slice_split(&line, ' '))) {
        *name = url.endpoint;
        return true;
    }
    while ((line = slice_trim_lines(slice_split(&head, '\n'))).len > 0) {
        if (slice_equal_nocase(slice_trim(slice_split(&line, ':')), SLICE("Host")) &&
            !endpoint_parse(name, slice_trim(line)))
            return true;
    }
    return false;
}

bool captured_pass_malformed(struct client *client, struct failure *failure)
{
    if (!client->captured || client->served || client->stream.tls)
        return false;
    struct endpoint name;
    if (find_name(buf_slice(&client->input), &name)) {
        name.port = client->authority->port;
        *client->authority = name;
    }
    struct target target;
    target_of_connection(&target, client, NULL);
    if (!captured_check_scheme(client, &target, failure))
        return false;
    client->captured->is_malformed = true;
    client->state = CLIENT_SNIFFING;
    return true;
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

static bool await_lookup(struct client *client, const struct target *target)
{
    struct host_watch *lookup = &client->captured->lookup;
    if (!lookup->host) {
        host_watch_endpoint(lookup, client_proxy(client)->upstreams->resolver, &target->asked,
                            &client->task);
        /* The name's route keeps the answer in the cache. */
        route_release(target_acquire_route(target, client));
    }
    if (!host_await_address(lookup, &client->captured->pair.to))
        return false;
    stream_watch(&client->stream);
    return true;
}

bool captured_locate(struct client *client, struct target *target)
{
    struct captured *captured = client->captured;
    if (!captured)
        return true;
    if (!target->rule->connect_to && !target->rule->settings.parent)
        target->pair = &captured->pair;
    if (target->pair && must_be_own(client, target)) {
        if (await_lookup(client, target))
            return false;
        target->is_foreign = !host_has_given(captured->lookup.host, &captured->pair.to);
    }
    host_watch_stop(&captured->lookup);
    return true;
}
