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

static bool is_unwanted(const struct app_session *h2)
{
    return h2->goaway.wanted_since || h2->goaway.is_outdated || !client_may_stay(h2->client);
}

void goaway_check(struct app_session *h2)
{
    struct client *client = h2->client;
    /* A new connection is given time for its first request, which not every app would repeat. */
    if (h2->goaway.state == GOAWAY_UNSENT && h2->stream_count == 0 &&
        ((client->served && is_unwanted(h2)) ||
         task_due(&client->task, h2->idle_since + client_idle_patience(client))))
        announce(h2);
    /* An app that is not making a call may not read at all. */
    if (h2->goaway.state == GOAWAY_ANNOUNCED &&
        task_due(&client->task, h2->goaway.announced_at + CLOSING_GRACE))
        goaway_finalise(h2);
}

void goaway_note_request(struct app_session *h2, bool are_more_welcome)
{
    struct goaway *goaway = &h2->goaway;
    mono_t now = task_now(&h2->client->task);
    if (are_more_welcome)
        return;
    if (!goaway->wanted_since)
        goaway->wanted_since = now;
    if (now - goaway->wanted_since >= CLOSING_GRACE)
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
