#include "proxy/request.h"

#include "proxy/captured.h"
#include "proxy/exchange.h"
#include "proxy/guard.h"
#include "proxy/rejections.h"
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
    if (!client->authority || client->captured || target->https ||
        target->asked.port != default_port(true) || target->rule->settings.scheme == SCHEME_HTTPS)
        return true;
    failure_set_bad_request(failure, "it is plain HTTP, in a CONNECT to port 443 (intercept)");
    return false;
}

bool request_serve(struct client *client, const struct head *head)
{
    assert(client->state == CLIENT_READING);
    struct failure failure;
    struct target target;
    if (!target_read(&target, client, head, &failure) ||
        !guard_client(client, is_connect(head) ? &target.asked : client->authority, &failure) ||
        !keeps_its_protection(client, &target, &failure)) {
        reply_refuse(client, head, NULL, &failure);
        return true;
    }
    if (!captured_locate(client, &target, true))
        return false;
    client->last_request = has_outlived_its_rule(client, target.rule);
    if (client->stream.tls && !client->served)
        rejections_end_run(client, &target);

    if (!guard_target(client, head, &target, &failure))
        reply_refuse(client, head, target_with_route(&target, client), &failure);
    else if (request_hops_left(head) == 0)
        reply_as_last_hop(client, head, target_with_route(&target, client));
    else if (!is_connect(head))
        exchange_start(client, head, target_with_route(&target, client));
    else if (sniff_is_needed(target.rule))
        sniff_after_connect(client, &target);
    else
        tunnel_start(client, target_with_route(&target, client), TUNNEL_ANSWERS_CONNECT);

    buf_consume(&client->input, head->text.len);
    target_release(&target);
    return true;
}
