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

static bool is_unsent_write(const struct departure *departure, struct stage stage)
{
    return departure->is_write && !stage.answered && !call_has_begun(departure->call) &&
           call_can_send(departure->call);
}

static bool is_status_line_next(const struct departure *departure, struct stage stage)
{
    return !stage.answered && buf_len(&departure->client->output) == 0;
}

bool departure_has_happened(struct departure *departure, struct stage stage)
{
    presence_ask(&departure->presence, departure->client, is_status_line_next(departure, stage));
    return departure->client->gone;
}

bool departure_permits_sending(struct departure *departure, struct stage stage)
{
    const struct call *call = departure->call;
    if (!is_unsent_write(departure, stage) || policy(departure) == ABANDONED_SEND)
        return true;
    if (call_has_connection(call) &&
        (policy(departure) == ABANDONED_DROP || !presence_is_too_early_to_doubt(departure->client)))
        departure_has_happened(departure, stage);
    if (stage.uploading && !call_has_room(call))
        presence_ask_behind_upload(&departure->presence, departure->client);
    return departure->presence.state != PRESENCE_PROBED || !call_has_connection(call);
}

/* A short response is read to its end, which saves the connection. */
static bool is_worth_salvaging(struct departure *departure, struct stage stage)
{
    struct task *task = &departure->client->task;
    if (!departure->salvage_ends)
        departure->salvage_ends = task_now(task) + SALVAGE_TIME;
    return ((departure->is_write && !stage.answered) ||
            call_unread_cost(departure->call) <= SHORT_REMAINDER) &&
           !task_due(task, departure->salvage_ends);
}

static bool goes_on_without_client(struct departure *departure, struct stage stage)
{
    struct call *call = departure->call;
    if (!departure->is_write)
        return is_worth_salvaging(departure, stage);
    bool is_wanted =
        departure->presence.state == PRESENCE_LEFT_AT_ONCE || policy(departure) == ABANDONED_SEND;
    if (is_unsent_write(departure, stage) && (!is_wanted || policy(departure) == ABANDONED_DROP)) {
        call->plan.route->counters.abandoned++;
        return false;
    }
    if (is_wanted)
        call_insist(call);
    else if (!stage.answered && !call_has_arrived(call))
        return false;
    if (!call_request_sent(call) && call_can_send(call))
        return policy(departure) != ABANDONED_DROP;
    return is_worth_salvaging(departure, stage);
}

/*
 * Most one-shot clients are answered before watching begins, and so never pay for it. It begins
 * sooner where only the time of the event can tell whether the app left at once.
 */
bool departure_ends_call(struct departure *departure, struct stage stage)
{
    struct client *client = departure->client;
    bool is_unsent = is_unsent_write(departure, stage);
    bool is_urgent = (is_unsent && !call_has_connection(departure->call)) ||
                     (departure->is_write && client->address.any.sa_family == AF_UNIX);
    if (!stage.uploading || is_unsent)
        presence_watch(&departure->presence, client,
                       departure->began + (is_urgent ? WATCH_SOON : AT_ONCE),
                       is_status_line_next(departure, stage));
    return client->gone && !goes_on_without_client(departure, stage);
}
