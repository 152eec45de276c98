#include "proxy/guard.h"

#include "net/happy_eyeballs.h"
#include "proxy/capture/captured.h"
#include "proxy/web_pages.h"

void guard_reconsider(struct client *client)
{
    client->allowed =
        client->captured || config_allows_client(client_config(client), &client->address);
}

bool guard_connection(struct client *client, struct failure *failure)
{
    const struct proxy_listener *listener = client->listener;
    /* At once, since the kernel forgets whose a socket was when the app closes it. */
    if (listener->rule_name ? listener->limits_users : client_config(client)->limits_users)
        client_user(client);
    if (listener->capture && !client->captured)
        return denied(failure, "this port takes only captured connections (capture.port)");
    guard_reconsider(client);
    if (!guard_client(client, failure))
        return false;
    if (client_proxy(client)->counters.clients < client_limits(client)->max_clients)
        return true;
    failure_set(failure, ERROR_CONNECTION_LIMIT_REACHED,
                "too many clients are connected (limits.max_clients)");
    return false;
}

bool guard_client(const struct client *client, struct failure *failure)
{
    if (!client->allowed)
        return denied(failure, "this client may not use the proxy (allow)");
    if (client->connect_port && !client_is_local(client) &&
        !config_allows_connect_port(client_config(client), client->connect_port))
        return denied(failure, "CONNECT from another host may not reach this port (connect_ports)");
    return true;
}

static bool has_been_here(const struct proxy *proxy, const struct head *head)
{
    return head_lists(head, FIELD_VIA, slice_of(proxy->via[false])) ||
           head_lists(head, FIELD_VIA, slice_of(proxy->via[true]));
}

static bool admits(const struct rule *rule, struct client *client, struct failure *failure)
{
    if (rule->settings.deny)
        return denied(failure, "requests to this host are not allowed (deny)");
    if (rule_serves_client(rule, client))
        return true;
    uid_t user = client->peer.uid;
    if (user == UNKNOWN_USER)
        return denied(failure, "the client's user cannot be known, as it is on another host or had "
                               "already closed; a unix socket always tells it (users)");
    failure_set(failure, ERROR_HTTP_REQUEST_DENIED, "user %u may not use this rule (users)", user);
    return false;
}

/* A browser runs as a user who may use the certificate, but the pages in it may not. */
static bool keeps_web_pages_out(const struct client *client, const struct head *head,
                                const struct rule *rule, struct failure *failure)
{
    if (!rule->settings.tls.cert_file || !client->listener->rule_name ||
        client->address.any.sa_family == AF_UNIX)
        return true;
    const char *upstream = client->listener->destination.endpoint.host;
    if (has_foreign_host(head, upstream))
        return denied(failure, "this port has a client certificate, so Host must be the upstream's "
                               "name, an IP address, localhost or this host's name (listen)");
    return !is_from_another_site(head, upstream) ||
           denied(failure,
                  "another site's page may not use this port's client certificate (listen)");
}

bool guard_target(struct client *client, const struct head *head, struct target *target,
                  struct failure *failure)
{
    const struct rule *rule = target->rule;
    const struct rule *address_rule = captured_address_rule(client, target);
    if (!admits(rule, client, failure) || (address_rule && !admits(address_rule, client, failure)))
        return false;
    if (head && !keeps_web_pages_out(client, head, rule, failure))
        return false;
    if (head && head_has(head, FIELD_VIA) && has_been_here(client_proxy(client), head)) {
        failure_set(failure, ERROR_PROXY_LOOP_DETECTED,
                    "the request has already passed through this keepwarm (parent, connect_to)");
        return false;
    }
    if (client_is_local(client) || rule->connect_to || rule_names_host(rule, target->asked.host))
        return true;
    /* A parent resolves names itself, so only what is plain to see can be checked. */
    target->public_only = !rule->settings.parent;
    if (!endpoint_is_host_only(&target->asked))
        return true;
    fail_as_host_only(failure);
    return false;
}
