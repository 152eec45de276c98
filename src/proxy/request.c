#include "proxy/request.h"

#include "proxy/capture/captured.h"
#include "proxy/exchange.h"
#include "proxy/guard.h"
#include "proxy/reply.h"
#include "proxy/sniff.h"
#include "proxy/tunnel.h"

/* A reload can leave an open connection with a rule that no longer looks inside it. */
static bool has_outlived_its_rule(const struct client *client, const struct rule *rule)
{
    return client->stream.tls ? !rule->settings.intercept
                              : client->authority && !client->captured && !sniff_is_needed(rule);
}

static bool keeps_its_protection(const struct client *client, const struct target *target,
                                 struct failure *failure)
{
    if (client->connect_port != default_port(true) || target->https ||
        target->rule->settings.scheme == SCHEME_HTTPS)
        return true;
    failure_set_bad_request(failure, "it is plain HTTP, in a CONNECT to port 443 (intercept)");
    return false;
}

bool request_serve(struct client *client, struct head *head)
{
    assert(client->state == CLIENT_READING);
    struct failure failure;
    struct target target;
    bool is_read = target_read(&target, client, head, &failure);
    if (!is_read && captured_pass_malformed(client, &failure))
        return true;
    bool connects = is_read && is_connect(head);
    if (connects)
        client->connect_port = target.asked.port;
    if (!is_read || !guard_client(client, &failure) ||
        !keeps_its_protection(client, &target, &failure) ||
        !captured_check_scheme(client, &target, &failure)) {
        reply_refuse(client, head, NULL, &failure);
        return true;
    }
    if (!captured_locate(client, &target))
        return false;
    if (has_outlived_its_rule(client, target.rule))
        head->keep_alive = false;
    client->logs_in = client->logs_in || head_logs_in_connection(head);

    if (!guard_target(client, head, &target, &failure))
        reply_refuse(client, head, &target, &failure);
    else if (request_hops_left(head) == 0)
        reply_as_last_hop(client, head, &target);
    else if (!connects)
        exchange_start(client, head, &target);
    else if (sniff_is_needed(target.rule))
        sniff_after_connect(client, &target);
    else
        tunnel_release(tunnel_start(client, &target, true));
    buf_consume(&client->input, head->text.len);
    return true;
}
