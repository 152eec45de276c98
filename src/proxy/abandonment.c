#include "proxy/abandonment.h"

/* Early enough to tell, by the time of the event alone, whether the app left at once. */
#define WATCH_SOON (2 * MILLISECOND)
/* A response that takes longer holds its slot for more than the handshake that it would save. */
#define SALVAGE_TIME (500 * MILLISECOND)
/* No app is left to give up on an upstream that has stopped reading. */
#define ORPHAN_TIME (5 * MINUTE)

static enum abandoned_writes policy(const struct abandonment *abandonment)
{
    return route_settings(abandonment->call->plan.route)->abandoned_writes;
}

void abandonment_init(struct abandonment *abandonment, struct channel *channel, struct call *call)
{
    *abandonment = (struct abandonment){.channel = channel, .call = call, .began = *channel->since};
    call->must_arrive = call->is_write && policy(abandonment) == ABANDONED_SEND;
}

bool abandonment_ask(struct abandonment *abandonment)
{
    struct channel *channel = abandonment->channel;
    channel->type->ask(channel, !abandonment->call->attempt.status);
    return *channel->gone;
}

/* A short response is read to its end, which saves the connection. */
static bool salvage(struct abandonment *abandonment)
{
    const struct call *call = abandonment->call;
    struct task *task = abandonment->channel->task;
    if (!abandonment->salvage_ends)
        abandonment->salvage_ends = task_now(task) + SALVAGE_TIME;
    return (((call->is_write || call->must_arrive) && !call->attempt.status) ||
            call_unread_cost(call) <= SHORT_REMAINDER) &&
           !task_due(task, abandonment->salvage_ends);
}

/* Going direct, an app spends the time of a dial in connect(), before it starts to wait. */
static bool never_waited(struct abandonment *abandonment)
{
    const struct channel *channel = abandonment->channel;
    const struct call *call = abandonment->call;
    if (channel->presence.state == PRESENCE_LEFT_AT_ONCE)
        return true;
    if (!abandonment->left_at) {
        abandonment->left_at = task_now(channel->task);
        abandonment->waited = channel->type->longest_wait(channel);
    }
    mono_t dial_end = call_ordinary_dial_end(call);
    if (!dial_end)
        return false;
    if (!call_has_connection(call)) {
        task_wake_at(channel->task, dial_end);
        /* Only its own dial can show that the path is well. */
        pool_keep_to_dial(&abandonment->call->waiter.lease);
    }
    return abandonment->waited - (MIN(abandonment->left_at, dial_end) - call->started_at) <=
           AT_ONCE;
}

/* A reset must not follow so closely on a write that is on its way that it costs the write. */
static bool await_acknowledgement(const struct abandonment *abandonment)
{
    const struct call *call = abandonment->call;
    duration_t round_trip = call->plan.route->tcp_round_trip;
    return call_request_sent(call) &&
           !task_due(abandonment->channel->task, call->attempt.written_at + round_trip * 5 / 4);
}

static bool goes_on_without_client(struct abandonment *abandonment, bool is_unsent)
{
    struct call *call = abandonment->call;
    bool drops = call->is_write && policy(abandonment) == ABANDONED_DROP;
    bool is_wanted = call->must_arrive || never_waited(abandonment);
    if (is_unsent && (!is_wanted || drops)) {
        call->plan.route->counters.abandoned += call->is_write;
        return false;
    }
    /* Until its dial has ended, that may yet turn out not to be ordinary. */
    call->must_arrive = call->must_arrive || (is_wanted && call_has_connection(call));
    if (call->is_write && !is_wanted && !call->attempt.status && !call_has_arrived(call))
        return await_acknowledgement(abandonment);
    if (is_wanted && call->state < CALL_ACTIVE)
        return true;
    if (call->is_write && !call_request_sent(call) && call_can_send(call))
        return !drops && !task_due(call->plan.owner, call->attempt.active_at + ORPHAN_TIME);
    return salvage(abandonment);
}

/* Events can come too late for a write that is about to go out. False to hold it back. */
static bool ask_before_sending(struct abandonment *abandonment)
{
    const struct channel *channel = abandonment->channel;
    /* Only the turn that read the request can tell that a stall may have come before it. */
    abandonment->is_in_doubt =
        abandonment->is_in_doubt || !channel->type->is_too_early_to_doubt(channel);
    if (!call_has_connection(abandonment->call))
        return true;
    if (policy(abandonment) == ABANDONED_DROP || abandonment->is_in_doubt)
        abandonment_ask(abandonment);
    return channel->presence.state != PRESENCE_PROBED;
}

static void watch_socket(struct abandonment *abandonment, bool uploading, bool is_unsent,
                         bool may_withdraw)
{
    struct client *client = abandonment->channel->client;
    struct presence *presence = &abandonment->channel->presence;
    const struct call *call = abandonment->call;
    bool is_held_up = may_withdraw && uploading && !call_has_room(call) && !call_has_arrived(call);
    if (is_held_up)
        presence_ask_behind_upload(presence, client, call_has_connection(call));
    /*
     * Most one-shot clients are answered before watching begins, and so never pay for it. It begins
     * sooner where only the time of the event can tell whether the app left at once.
     */
    bool is_urgent = (is_unsent && call->waiter.lease.state < LEASE_ANSWERED) ||
                     (call->is_write && client->address.any.sa_family == AF_UNIX);
    if (!uploading || is_unsent || is_held_up)
        presence_watch(presence, client, abandonment->began + (is_urgent ? WATCH_SOON : AT_ONCE),
                       !call->attempt.status && buf_len(&client->output) == 0);
    /* It may only have half-closed, so it still gets the answer to a write that has arrived. */
    if (may_withdraw && presence_find_late_close_notify(client) && !call_has_arrived(call))
        client->gone = true;
}

enum verdict abandonment_judge(struct abandonment *abandonment, bool uploading)
{
    const struct call *call = abandonment->call;
    bool is_unsent = !call->attempt.status && !call->attempt.written_at && call_can_send(call);
    bool may_withdraw =
        call->is_write && !call->attempt.status && policy(abandonment) != ABANDONED_SEND;
    bool may_send = !(is_unsent && may_withdraw) || ask_before_sending(abandonment);
    if (channel_owns_socket(abandonment->channel))
        watch_socket(abandonment, uploading, is_unsent, may_withdraw);
    if (*abandonment->channel->gone && !goes_on_without_client(abandonment, is_unsent))
        return VERDICT_GIVE_UP;
    return may_send ? VERDICT_GO_ON : VERDICT_HOLD;
}
