/*
 * Ends an app's HTTP/2 connection so that no request is lost. A first GOAWAY asks for no more
 * streams, and refuses none. Once a PING shows that the app has seen it, a second names the last.
 *
 * Some apps fail calls if a GOAWAY finds streams open: older Java, and curl 7.88 behind a proxy. So
 * it waits for a pause with no stream, for as long as an idle client would be waited for.
 */
#pragma once

#include "base/loop.h"

struct app_session;

/* Zeroed is open. */
struct goaway {
    enum {
        GOAWAY_UNSENT,
        GOAWAY_ANNOUNCED,
        GOAWAY_FINAL, /* a later stream is ignored, and the app may send it elsewhere */
    } state;
    mono_t wanted_since; /* that its requests have been unwelcome; or 0 */
    mono_t announced_at;
    bool is_outdated; /* by a reload */
    unsigned resets;
};

/* From the client's task: sends what is due. */
void goaway_check(struct app_session *);
/* A request has come, or has ended. It is served, whether or not further ones are welcome. */
void goaway_note_request(struct app_session *, bool are_more_welcome);
void goaway_note_reset(struct app_session *);
/* A GOAWAY has been written. The PING is sent only now, as nghttp2 would put it first. */
void goaway_note_announced(struct app_session *);
void goaway_note_pong(struct app_session *);
/* Takes the second step now. */
void goaway_finalise(struct app_session *);
