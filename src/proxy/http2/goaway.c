#include "proxy/http2/state.h"

/*
 * A reset frees a stream's place while its request may still be at work, so a connection gets only
 * so many. The first GOAWAY comes at half of them. nghttp2 has a limit too, just above this one.
 */
#define MOST_RESETS 1000

static void announce(struct app_session *h2)
{
    if (h2->goaway.state != GOAWAY_UNSENT)
        return;
    h2->goaway.state = GOAWAY_ANNOUNCED;
    h2->goaway.announced_at = task_now(&h2->client->task);
    nghttp2_submit_shutdown_notice(h2->session);
}

void goaway_note_announced(struct app_session *h2)
{
    if (h2->goaway.state == GOAWAY_ANNOUNCED)
        nghttp2_submit_ping(h2->session, NGHTTP2_FLAG_NONE, NULL);
}

void goaway_finalise(struct app_session *h2)
{
    if (h2->goaway.state == GOAWAY_FINAL)
        return;
    h2->goaway.state = GOAWAY_FINAL;
    nghttp2_submit_goaway(h2->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(h2->session), NGHTTP2_NO_ERROR,
                          NULL, 0);
}

static bool has_been_wanted_for(const struct app_session *h2, duration_t time)
{
    return h2->goaway.wanted_since && task_now(&h2->client->task) - h2->goaway.wanted_since >= time;
}

/* How long the connection must have had no stream. */
static duration_t pause_needed(const struct app_session *h2)
{
    const struct client *client = h2->client;
    bool is_unwanted =
        h2->goaway.wanted_since || h2->goaway.is_outdated || !client_may_stay(client);
    /* A new connection is given time for its first request, which not every app would repeat. */
    if (!client->served || !is_unwanted)
        return client_idle_patience(client);
    /* Its rule, or its upstream, wants the next call to be a tunnel. */
    if (h2->goaway.wanted_since && client_may_stay(client))
        return 0;
    /* A full daemon has other clients waiting for this place. */
    duration_t patience =
        client_proxy(client)->paused ? CLOSING_GRACE : client_idle_patience(client);
    /* An app that has only just had its answer is the most likely to be calling again. */
    return has_been_wanted_for(h2, patience) ? 0 : 5 * AT_ONCE;
}

void goaway_check(struct app_session *h2)
{
    struct client *client = h2->client;
    if (h2->goaway.state == GOAWAY_UNSENT && h2->stream_count == 0 &&
        task_due(&client->task, h2->idle_since + pause_needed(h2)))
        announce(h2);
    /* An app that is not making a call may not read at all. */
    if (h2->goaway.state == GOAWAY_ANNOUNCED &&
        task_due(&client->task, h2->goaway.announced_at + CLOSING_GRACE))
        goaway_finalise(h2);
}

void goaway_note_request(struct app_session *h2, bool are_more_welcome)
{
    if (are_more_welcome)
        return;
    if (!h2->goaway.wanted_since)
        h2->goaway.wanted_since = task_now(&h2->client->task);
    if (h2->stream_count > 1 && has_been_wanted_for(h2, client_idle_patience(h2->client)))
        announce(h2);
}

void goaway_note_reset(struct app_session *h2)
{
    if (++h2->goaway.resets >= MOST_RESETS)
        goaway_finalise(h2);
    else if (h2->goaway.resets >= MOST_RESETS / 2)
        announce(h2);
}

void goaway_note_pong(struct app_session *h2)
{
    if (h2->goaway.state == GOAWAY_ANNOUNCED)
        goaway_finalise(h2);
}
