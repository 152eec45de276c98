#include "proxy/capture/relay_loop.h"

#include "proxy/capture/captured.h"
#include "proxy/polling.h"
#include "proxy/tunnel.h"

/* A loop goes round quickly, so the search for its tunnels can be short. */
#define NEWEST_CLIENTS 256
#define MOST_UNANSWERED_COPIES 16
/* In a burst of honest calls, the relay has answered some by then. A loop answers none. */
#define RELAY_ANSWER_TIME SECOND

bool relay_loop_is_possible(const struct client *client, const struct rule *rule)
{
    return client->captured &&
           (rule->settings.parent || (rule->connect_to && endpoint_is_host_only(rule->connect_to)));
}

static uint64_t opening_of(const struct client *client)
{
    uint64_t opening = 0;
    struct slice start = slice_first(buf_slice(&client->input), sizeof(opening));
    for (size_t i = 0; i < start.len; i++)
        opening = opening << 8 | (uint8_t)start.ptr[i];
    return opening | 1;
}

/* The last of `count` tunnels that opened as this client does and have no answer, or NULL. */
static const struct tunnel *find_copies(const struct client *client, unsigned count)
{
    const struct client *other = LIST_FIRST(&client_proxy(client)->clients);
    for (unsigned i = 0; other && i < NEWEST_CLIENTS; i++, other = LIST_NEXT(other, link)) {
        if (other->state == CLIENT_IN_TUNNEL && other->stream.written == 0 && other->captured &&
            other->captured->opening == client->captured->opening && --count == 0)
            return other->tunnel;
    }
    return NULL;
}

static bool comes_from_relays_user(struct client *client, const struct tunnel *tunnel)
{
    uid_t relay = tunnel_upstream_user(tunnel);
    return relay != UNKNOWN_USER && relay == client_user(client);
}

/*
 * No two TLS hellos are alike, so one copy proves a loop. Other openings can be alike in a burst of
 * honest calls. So they must be many, come from the relay's own user, and stay unanswered.
 */
bool relay_loop_check(struct client *client, const struct target *target, uint64_t hello_random,
                      struct failure *failure)
{
    failure->type = ERROR_NONE;
    if (!relay_loop_is_possible(client, target->rule))
        return true;
    client->captured->opening = hello_random ? hello_random : opening_of(client);
    const struct tunnel *copy = find_copies(client, hello_random ? 1 : MOST_UNANSWERED_COPIES);
    if (!copy || (!hello_random && !comes_from_relays_user(client, copy)))
        return true;
    if (!hello_random && !task_due(&client->task, client->since + RELAY_ANSWER_TIME)) {
        task_wake_at(&client->task, task_now(&client->task) + POLL_INTERVAL);
        return false;
    }
    failure_set(failure, ERROR_PROXY_LOOP_DETECTED,
                "the relay's own connections are captured (parent, connect_to, capture.users)");
    return true;
}
