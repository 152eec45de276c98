#include "proxy/request.h"

#include "proxy/exchange.h"
#include "proxy/intercept.h"
#include "proxy/reply.h"
#include "proxy/tunnel.h"

static const char not_a_general_proxy[] =
    "this port leads to one host, and is no general proxy (listen)";

/* These return false, so that a refusal is one statement. */

static bool malformed(struct failure *failure, const char *fault)
{
    failure_set_bad_request(failure, fault);
    return false;
}

static bool denied(struct failure *failure, const char *cause)
{
    failure_set(failure, ERROR_HTTP_REQUEST_DENIED, "%s", cause);
    return false;
}

static bool is_connect(const struct head *head)
{
    return slice_equal(head->method, SLICE("CONNECT"));
}

/* What the request says of its destination */

/* Leaves `host` empty if there is none. Some libraries put the URL's user and password in it. */
static bool read_host(const struct head *head, struct slice *host, struct endpoint *endpoint,
                      struct failure *failure)
{
    size_t count = head_count(head, FIELD_HOST);
    if (count > 1 || (count == 0 && !head->http10))
        return malformed(failure, count ? "it has more than one Host" : "it has no Host");
    *host = head_value(head, FIELD_HOST);
    const char *at = memrchr(host->ptr, '@', host->len);
    if (at && head->target.ptr[0] != '/')
        *host = slice_from(*host, (size_t)(at - host->ptr) + 1);
    const char *fault = host->len > 0 ? endpoint_parse(endpoint, *host) : NULL;
    if (fault)
        failure_set(failure, ERROR_HTTP_REQUEST_ERROR, "bad request: in Host, %s", fault);
    return !fault;
}

/* Sets `way_in` to an empty slice if the request names no host at all. */
static bool read_target(const struct head *head, struct target *target, struct failure *failure)
{
    if (!read_host(head, &target->way_in, &target->asked, failure))
        return false;
    if (head->target.ptr[0] == '/' ||
        (slice_equal(head->target, SLICE("*")) && slice_equal(head->method, SLICE("OPTIONS")))) {
        target->path = slice_first(head->target,
                                   head->target.ptr[0] == '*' ? 0 : slice_find(head->target, '#'));
        return true;
    }
    struct url url;
    const char *fault = url_parse(&url, head->target);
    if (fault)
        return malformed(failure, fault);
    /* A Host that means the same is kept as written, since a signature may cover it. */
    if (target->asked.port == 0)
        target->asked.port = default_port(url.https);
    if (target->way_in.len == 0 || !endpoint_equal(&target->asked, &url.endpoint))
        target->way_in = url.authority;
    target->https = url.https;
    target->asked = url.endpoint;
    target->path = url.path;
    target->absolute = true;
    return true;
}

/* The three ways in */

static bool aim_by_request(struct target *target, struct failure *failure)
{
    if (target->way_in.len == 0)
        return malformed(failure, "it has neither an absolute URL nor a Host");
    if (target->asked.port == 0)
        target->asked.port = default_port(target->https);
    target->host = target->way_in;
    return true;
}

static bool aim_by_entrance(const struct entrance *entrance, struct target *target,
                            struct failure *failure)
{
    const struct destination *destination = &entrance->destination;
    if (target->absolute && strcmp(target->asked.host, destination->endpoint.host) != 0 &&
        target->asked.port != address_port(&entrance->address))
        return denied(failure, not_a_general_proxy);
    target->rule = config_rule_named(proxy_config(entrance->proxy), entrance->rule_name);
    target->https = destination->https;
    target->asked = destination->endpoint;
    return true;
}

static bool aim_by_connect(const struct endpoint *intercepted, struct target *target,
                           struct failure *failure)
{
    if (target->way_in.len > 0 &&
        (strcmp(target->asked.host, intercepted->host) != 0 ||
         (target->asked.port && target->asked.port != intercepted->port))) {
        failure_set(failure, ERROR_HTTP_REQUEST_ERROR,
                    "the request names another host than its CONNECT did (intercept)");
        failure->status = 421;
        return false;
    }
    target->https = true;
    target->asked = *intercepted;
    target->host = target->way_in;
    return true;
}

static bool aim_request(const struct client *client, const struct head *head, struct target *target,
                        struct failure *failure)
{
    if (!read_target(head, target, failure))
        return false;
    if (client->intercepted)
        return aim_by_connect(client->intercepted, target, failure);
    if (client->entrance->rule_name)
        return aim_by_entrance(client->entrance, target, failure);
    return aim_by_request(target, failure);
}

static bool aim_connect(const struct client *client, const struct head *head, struct target *target,
                        struct failure *failure)
{
    if (client->intercepted)
        return malformed(failure, "CONNECT inside an intercepted CONNECT");
    if (client->entrance->rule_name)
        return denied(failure, not_a_general_proxy);
    const char *fault = endpoint_parse(&target->asked, head->target);
    if (fault || target->asked.port == 0)
        return malformed(failure, fault ? fault : "CONNECT needs HOST:PORT");
    if (head->framing == FRAMING_CHUNKED || head->length > 0)
        return malformed(failure, "CONNECT has a body");
    if (!client_is_local(client) &&
        !config_allows_connect_port(proxy_config(client_proxy(client)), target->asked.port))
        return denied(failure, "CONNECT from another host may not reach this port (connect_ports)");
    target->https = true;
    return true;
}

/* Whether it may go there */

static bool has_been_here(const struct proxy *proxy, const struct head *head)
{
    return head_lists(head, FIELD_VIA, slice_of(proxy->via[false])) ||
           head_lists(head, FIELD_VIA, slice_of(proxy->via[true]));
}

static bool is_plainly_host_only(const char *host)
{
    union address address;
    if (!address_parse(&address, host, 0))
        return strcmp(host, "localhost") == 0;
    address_unmap(&address);
    return address_is_host_only(&address);
}

static bool permit(const struct client *client, const struct head *head, struct target *target,
                   struct failure *failure)
{
    const struct rule *rule = target->rule;
    if (rule->settings.deny)
        return denied(failure, "requests to this host are not allowed (deny)");
    if (head_has(head, FIELD_VIA) && has_been_here(client_proxy(client), head)) {
        failure_set(failure, ERROR_PROXY_LOOP_DETECTED,
                    "the request has already passed through this keepwarm (parent, connect_to)");
        return false;
    }
    if (client_is_local(client) || rule->connect_to || rule_names_host(rule, target->asked.host))
        return true;
    /* A parent resolves names itself, so only what is plain to see can be checked. */
    target->public_only = !rule->settings.parent;
    if (!is_plainly_host_only(target->asked.host))
        return true;
    fail_as_host_only(failure);
    return false;
}

void request_serve(struct client *client, const struct head *head)
{
    struct upstreams *upstreams = client_proxy(client)->upstreams;
    struct failure failure;
    struct target target = {.path = SLICE(""), .host = SLICE("")};
    if (!(is_connect(head) ? aim_connect : aim_request)(client, head, &target, &failure)) {
        reply_refuse(client, head, NULL, &failure);
        return;
    }
    if (!target.rule)
        target.rule = config_match(upstreams->config, &target.asked);
    target.route = route_acquire(upstreams, target.rule, target.https, &target.asked);

    if (!permit(client, head, &target, &failure))
        reply_refuse(client, head, &target, &failure);
    else if (request_hops_left(head) == 0)
        reply_as_last_hop(client, head, &target);
    else if (!is_connect(head))
        exchange_start(client, head, &target);
    else if (target.rule->settings.intercept && target.asked.port != default_port(false))
        intercept_start(client, head, &target);
    else
        tunnel_connect(client, head, &target);

    buf_consume(&client->input, head->text.len);
    route_release(target.route);
}
