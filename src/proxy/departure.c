#include "proxy/departure.h"

#define WATCH_SOON (2 * MILLISECOND)
#define SALVAGE_TIME (500 * MILLISECOND)

static enum abandoned_writes policy(const struct departure *departure)
{
    return route_settings(departure->call->plan.route)->abandoned_writes;
}

void departure_init(struct departure *departure, struct client *client, struct call *call,
                    bool is_write)
{
    *departure = (struct departure){
        .client = client, .call = call, .is_write = is_write, .began = client->since};
    if (is_write && policy(departure) == ABANDONED_SEND)
        call_insist(call);
}

static bool is_status_line_next(const struct departure *departure)
{
    return !call_is_answered(departure->call) && buf_len(&departure->client->output) == 0;
}

bool departure_has_happened(struct departure *departure)
{
    presence_ask(&departure->presence, departure->client, is_status_line_next(departure));
    return departure->client->gone;
}

/* A short response is read to its end, which saves the connection. */
static bool is_worth_salvaging(struct departure *departure)
{
    struct task *task = &departure->client->task;
    if (!departure->salvage_ends)
        departure->salvage_ends = task_now(task) + SALVAGE_TIME;
    return ((departure->is_write && !call_is_answered(departure->call)) ||
            call_unread_cost(departure->call) <= SHORT_REMAINDER) &&
           !task_due(task, departure->salvage_ends);
}

static bool goes_on_without_client(struct departure *departure, bool is_unsent_write)
{
    struct call *call = departure->call;
    if (!departure->is_write)
        return is_worth_salvaging(departure);
    bool is_wanted =
        departure->presence.state == PRESENCE_LEFT_AT_ONCE || policy(departure) == ABANDONED_SEND;
    if (is_unsent_write && (!is_wanted || policy(departure) == ABANDONED_DROP)) {
        call->plan.route->counters.abandoned++;
        return false;
    }
    if (is_wanted)
        call_insist(call);
    else if (!call_is_answered(call) && !call_has_arrived(call))
        return false;
    if (!call_request_sent(call) && call_can_send(call))
        return policy(departure) != ABANDONED_DROP;
    return is_worth_salvaging(departure);
}

/* Events can come too late for a write that is about to go out. False to hold it back. */
static bool ask_before_sending(struct departure *departure)
{
    const struct call *call = departure->call;
    if (call_has_connection(call) &&
        (policy(departure) == ABANDONED_DROP || !presence_is_too_early_to_doubt(departure->client)))
        departure_has_happened(departure);
    return departure->presence.state != PRESENCE_PROBED || !call_has_connection(call);
}

enum verdict departure_judge(struct departure *departure, bool uploading)
{
    struct client *client = departure->client;
    const struct call *call = departure->call;
    bool is_open_write = departure->is_write && !call_is_answered(call);
    bool is_unsent = is_open_write && !call_has_begun(call) && call_can_send(call);
    bool may_withdraw = is_open_write && policy(departure) != ABANDONED_SEND;
    bool may_send = !(is_unsent && may_withdraw) || ask_before_sending(departure);
    bool is_held_up = may_withdraw && uploading && !call_has_room(call) && !call_has_arrived(call);
    if (is_held_up)
        presence_ask_behind_upload(&departure->presence, client, call_has_connection(call));
    /*
     * Most one-shot clients are answered before watching begins, and so never pay for it. It begins
     * sooner where only the time of the event can tell whether the app left at once.
     */
    bool is_urgent = (is_unsent && !call_has_connection(call)) ||
                     (departure->is_write && client->address.any.sa_family == AF_UNIX);
    if (!uploading || is_unsent || is_held_up)
        presence_watch(&departure->presence, client,
                       departure->began + (is_urgent ? WATCH_SOON : AT_ONCE),
                       is_status_line_next(departure));
    /* It may only have half-closed, so it still gets the answer to a write that has arrived. */
    if (may_withdraw && presence_has_ended_tls_late(client) && !call_has_arrived(call))
        client->gone = true;
    if (client->gone && !goes_on_without_client(departure, is_unsent))
        return VERDICT_GIVE_UP;
    return may_send ? VERDICT_GO_ON : VERDICT_HOLD;
}
