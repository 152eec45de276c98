#include "proxy/request.h"

#include "http/request.h"
#include "proxy/capture/captured.h"
#include "proxy/guard.h"
#include "proxy/sniff.h"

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

enum admission request_admit(struct client *client, struct head *head, struct target *target,
                             struct failure *failure)
{
    if (!target_read(target, client, head, failure))
        return ADMISSION_UNREADABLE;
    if (is_connect(head))
        client->connect_port = target->asked.port;
    if (!guard_client(client, failure) || !keeps_its_protection(client, target, failure) ||
        !captured_check_scheme(client, target, failure))
        return ADMISSION_REFUSED;
    if (!captured_locate(client, target))
        return ADMISSION_WAITS;
    if (has_outlived_its_rule(client, target->rule))
        head->keep_alive = false;
    client->logs_in = client->logs_in || head_logs_in_connection(head);

    if (!guard_target(client, head, target, failure))
        return ADMISSION_ANSWERED;
    if (request_hops_left(head) != 0)
        return ADMISSION_GRANTED;
    failure_set(failure, ERROR_NONE, "answered here, as Max-Forwards is 0");
    return ADMISSION_ANSWERED;
}

void request_fail_for_memory(struct failure *failure)
{
    failure_set(failure, ERROR_CONNECTION_LIMIT_REACHED,
                "other requests hold nearly all the memory that is allowed (limits.max_buffered)");
}

void request_fail_as_slow(struct failure *failure)
{
    failure_set(failure, ERROR_HTTP_REQUEST_ERROR,
                "the request's head took too long (limits.client_head_timeout)");
    failure->status = 408;
}
