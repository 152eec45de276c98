#include "proxy/target.h"

static const char not_a_general_proxy[] =
    "this port leads to one host, and is no general proxy (listen)";

static bool malformed(struct failure *failure, const char *fault)
{
    failure_set_bad_request(failure, fault);
    return false;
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

/* Sets `authority` to an empty slice if the request names no host at all. */
static bool read_url(const struct head *head, struct target *target, struct failure *failure)
{
    /* Without its fragment, DELETE /reports/#12.pdf would name the whole folder. */
    if (slice_find(head->target, '#') < head->target.len && !method_is_safe(head->method))
        return malformed(failure, "its URL has a fragment; write a # in a path or query as %23");
    if (!read_host(head, &target->host_field, &target->asked, failure))
        return false;
    target->authority = target->host_field;
    if (head->target.ptr[0] == '/' ||
        (slice_equal(head->target, SLICE("*")) && slice_equal(head->method, SLICE("OPTIONS")))) {
        target->path = slice_first(head->target,
                                   head->target.ptr[0] == '*' ? 0 : slice_find(head->target, '#'));
        return true;
    }
    struct url url;
    const char *fault = url_split(&url, head->target);
    if (fault)
        return malformed(failure, fault);
    target->https = url.https;
    target->path = url.path;
    if (target->asked.port == 0)
        target->asked.port = default_port(url.https);
    /* Nearly always Host repeats the URL, and has been read already. */
    if (url.authority.len > 0 && slice_equal(url.authority, target->host_field))
        return true;
    if ((fault = url_parse(&url, head->target)))
        return malformed(failure, fault);
    /* A Host that means the same is kept as written, since a signature may cover it. */
    if (target->authority.len == 0 || !endpoint_equal(&target->asked, &url.endpoint))
        target->authority = url.authority;
    target->host_differs =
        target->host_field.len > 0 && strcmp(target->asked.host, url.endpoint.host) != 0;
    target->asked = url.endpoint;
    return true;
}

/* What that means, by the way that the client came in */

static bool has_url(const struct head *head)
{
    return head->target.ptr[0] != '/' && head->target.ptr[0] != '*';
}

static bool read_on_general_port(struct target *target, struct failure *failure)
{
    if (target->authority.len == 0)
        return malformed(failure, "it has neither an absolute URL nor a Host");
    if (target->asked.port == 0)
        target->asked.port = default_port(target->https);
    target->host = target->authority;
    return true;
}

static bool names_listener(const struct client *client, const struct target *target)
{
    union address local = {0}, named;
    getsockname(client->stream.fd, &local.any, &(socklen_t){sizeof(local)});
    bool is_localhost = strcmp(target->asked.host, "localhost") == 0;
    if (target->https && !client->listener->destination.https)
        return false;
    if (local.any.sa_family == AF_UNIX)
        return is_localhost && target->asked.port == default_port(target->https);
    address_unmap(&local);
    if (!address_parse(&named, target->asked.host, target->asked.port))
        return is_localhost && address_is_loopback(&local) &&
               target->asked.port == address_port(&local);
    return address_equal(&named, &local) || address_equal(&named, &client->listener->address);
}

/* http://HOST/ counts as https://HOST/, since that is where `scheme: https` leads it. */
static bool names_upstream(const struct destination *upstream, const struct target *target)
{
    struct endpoint named = target->asked;
    if (upstream->https && !target->https && named.port == default_port(false) &&
        upstream->endpoint.port == default_port(true))
        named.port = default_port(true);
    return endpoint_equal(&named, &upstream->endpoint);
}

static bool read_on_rules_port(const struct client *client, const struct head *head,
                               struct target *target, struct failure *failure)
{
    const struct destination *upstream = &client->listener->destination;
    if (has_url(head) && !names_upstream(upstream, target) && !names_listener(client, target))
        return denied(failure, not_a_general_proxy);
    target->https = target->https || upstream->https;
    target->asked = upstream->endpoint;
    return true;
}

bool rule_serves_client(const struct rule *rule, struct client *client)
{
    const struct account_list *users = &rule->settings.users;
    if (!rule_limits_users(rule))
        return true;
    uid_t user = client_user(client);
    if (user == UNKNOWN_USER)
        return client_is_local(client) && account_list_find(users, LOCAL_USERS);
    return account_list_find(users, LOCAL_USERS) || account_list_find(users, user);
}

/* If no rule of the pattern serves the client, this is the first, for the guard to refuse. */
static const struct rule *find_rule(struct client *client, const struct endpoint *asked)
{
    const struct config *config = client_config(client);
    const char *name = client->authority ? NULL : client->listener->rule_name;
    const struct rule *own = name ? config_rule_named(config, name) : NULL;
    const struct rule_match *first = own ? own->links : config_first_match(config, asked);
    if (!first || !first->next)
        return first ? first->rule : &config->defaults;
    for (const struct rule_match *each = first; each; each = each->next) {
        if (rule_serves_client(each->rule, client))
            return each->rule;
        /* It may be one of this rule's users, and must not get another's rule by closing early. */
        if (client->peer.uid == UNKNOWN_USER && client_is_local(client))
            break;
    }
    return first->rule;
}

static bool read_inside_connect(struct client *client, const struct head *head,
                                struct target *target, struct failure *failure)
{
    const struct endpoint *authority = client->authority;
    if (target->authority.len > 0 &&
        (strcmp(target->asked.host, authority->host) != 0 ||
         (target->asked.port && target->asked.port != authority->port)) &&
        (has_url(head) || !find_rule(client, authority)->settings.keep_host)) {
        failure_set(failure, ERROR_HTTP_REQUEST_ERROR,
                    "the request names another host than its CONNECT or SNI did (intercept, "
                    "scheme, keep_host)");
        failure->status = 421;
        return false;
    }
    target->asked = *authority;
    target->host = target->authority;
    return true;
}

/* Without TLS, each request names its own host. The port is the one that the app dialled. */
static bool read_captured(struct client *client, const struct head *head, struct target *target,
                          struct failure *failure)
{
    target->asked.port = client->authority->port;
    if (client->stream.tls || target->authority.len == 0)
        return read_inside_connect(client, head, target, failure);
    target->host = target->authority;
    return true;
}

static bool read_request(struct client *client, const struct head *head, struct target *target,
                         struct failure *failure)
{
    if (!read_url(head, target, failure))
        return false;
    target->asked_for_tls = target->https || client->stream.tls;
    target->https = target->asked_for_tls;
    if (client->captured)
        return read_captured(client, head, target, failure);
    if (client->authority)
        return read_inside_connect(client, head, target, failure);
    if (client->listener->rule_name)
        return read_on_rules_port(client, head, target, failure);
    return read_on_general_port(target, failure);
}

static bool read_connect(const struct client *client, const struct head *head,
                         struct target *target, struct failure *failure)
{
    if (client->authority)
        return malformed(failure, "CONNECT inside another CONNECT");
    if (client->listener->rule_name)
        return denied(failure, not_a_general_proxy);
    const char *fault = endpoint_parse(&target->asked, head->target);
    if (fault || target->asked.port == 0)
        return malformed(failure, fault ? fault : "CONNECT needs HOST:PORT");
    if (head->framing == FRAMING_CHUNKED || head->length > 0)
        return malformed(failure, "CONNECT has a body");
    target->https = true;
    return true;
}

bool target_read(struct target *target, struct client *client, const struct head *head,
                 struct failure *failure)
{
    *target = (struct target){.path = SLICE(""), .host = SLICE("")};
    if (is_connect(head) ? !read_connect(client, head, target, failure)
                         : !read_request(client, head, target, failure))
        return false;
    target->rule = find_rule(client, &target->asked);
    return true;
}

void target_of_connection(struct target *target, struct client *client,
                          const struct endpoint *asked)
{
    if (!asked)
        asked = client->authority ? client->authority : &client->listener->destination.endpoint;
    *target = (struct target){
        .rule = find_rule(client, asked), .https = true, .asked = *asked, .path = SLICE("")};
}
