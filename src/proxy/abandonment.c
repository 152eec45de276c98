#include "proxy/abandonment.h"

#define WATCH_SOON (2 * MILLISECOND)
#define SALVAGE_TIME (500 * MILLISECOND)

static enum abandoned_writes policy(const struct abandonment *abandonment)
{
    return route_settings(abandonment->call->plan.route)->abandoned_writes;
}

void abandonment_init(struct abandonment *abandonment, struct client *client, struct call *call,
                      bool is_write)
{
    *abandonment = (struct abandonment){
        .client = client, .call = call, .is_write = is_write, .began = client->since};
    if (is_write && policy(abandonment) == ABANDONED_SEND)
        call_insist(call);
}

static bool is_status_line_next(const struct abandonment *abandonment)
{
    return !call_is_answered(abandonment->call) && buf_len(&abandonment->client->output) == 0;
}

bool abandonment_has_happened(struct abandonment *abandonment)
{
    presence_ask(&abandonment->presence, abandonment->client, is_status_line_next(abandonment));
    return abandonment->client->gone;
}

/* A short response is read to its end, which saves the connection. */
static bool is_worth_salvaging(struct abandonment *abandonment)
{
    struct task *task = &abandonment->client->task;
    if (!abandonment->salvage_ends)
        abandonment->salvage_ends = task_now(task) + SALVAGE_TIME;
    return ((abandonment->is_write && !call_is_answered(abandonment->call)) ||
            call_unread_cost(abandonment->call) <= SHORT_REMAINDER) &&
           !task_due(task, abandonment->salvage_ends);
}

static bool goes_on_without_client(struct abandonment *abandonment, bool is_unsent_write)
{
    struct call *call = abandonment->call;
    if (!abandonment->is_write)
        return is_worth_salvaging(abandonment);
    bool is_wanted = abandonment->presence.state == PRESENCE_LEFT_AT_ONCE ||
                     policy(abandonment) == ABANDONED_SEND;
    if (is_unsent_write && (!is_wanted || policy(abandonment) == ABANDONED_DROP)) {
        call->plan.route->counters.abandoned++;
        return false;
    }
    if (is_wanted)
        call_insist(call);
    else if (!call_is_answered(call) && !call_has_arrived(call))
        return false;
    if (!call_request_sent(call) && call_can_send(call))
        return policy(abandonment) != ABANDONED_DROP;
    return is_worth_salvaging(abandonment);
}

/* Events can come too late for a write that is about to go out. False to hold it back. */
static bool ask_before_sending(struct abandonment *abandonment)
{
    const struct call *call = abandonment->call;
    if (call_has_connection(call) && (policy(abandonment) == ABANDONED_DROP ||
                                      !presence_is_too_early_to_doubt(abandonment->client)))
        abandonment_has_happened(abandonment);
    return abandonment->presence.state != PRESENCE_PROBED || !call_has_connection(call);
}

enum verdict abandonment_judge(struct abandonment *abandonment, bool uploading)
{
    struct client *client = abandonment->client;
    const struct call *call = abandonment->call;
    bool is_open_write = abandonment->is_write && !call_is_answered(call);
    bool is_unsent = is_open_write && !call_has_begun(call) && call_can_send(call);
    bool may_withdraw = is_open_write && policy(abandonment) != ABANDONED_SEND;
    bool may_send = !(is_unsent && may_withdraw) || ask_before_sending(abandonment);
    bool is_held_up = may_withdraw && uploading && !call_has_room(call) && !call_has_arrived(call);
    if (is_held_up)
        presence_ask_behind_upload(&abandonment->presence, client, call_has_connection(call));
    /*
     * Most one-shot clients are answered before watching begins, and so never pay for it. It begins
     * sooner where only the time of the event can tell whether the app left at once.
     */
    bool is_urgent = (is_unsent && !call_has_connection(call)) ||
                     (abandonment->is_write && client->address.any.sa_family == AF_UNIX);
    if (!uploading || is_unsent || is_held_up)
        presence_watch(&abandonment->presence, client,
                       abandonment->began + (is_urgent ? WATCH_SOON : AT_ONCE),
                       is_status_line_next(abandonment));
    /* It may only have half-closed, so it still gets the answer to a write that has arrived. */
    if (may_withdraw && presence_has_ended_tls_late(client) && !call_has_arrived(call))
        client->gone = true;
    if (client->gone && !goes_on_without_client(abandonment, is_unsent))
        return VERDICT_GIVE_UP;
    return may_send ? VERDICT_GO_ON : VERDICT_HOLD;
}
