/*
 * What becomes of a call when its client leaves. An app that gave up believes that its write
 * failed, and may already have sent it again, so such a write must not go out. The request of an
 * app that never meant to wait must.
 */
#pragma once

#include "proxy/channel.h"

/* What is worth sending or reading, though nobody wants it, to keep a connection. */
#define SHORT_REMAINDER (256 * KIB)

struct abandonment {
    struct channel *channel;
    struct call *call;
    mono_t began;
    mono_t left_at;      /* when it was found to have left, or 0 */
    duration_t waited;   /* the most that it can have waited by then */
    mono_t salvage_ends; /* 0 until the response is left to nobody */
    bool is_in_doubt;    /* the app may have given up by now */
};

enum verdict {
    VERDICT_GO_ON,
    VERDICT_HOLD, /* send nothing yet: it takes a round trip to learn that the app still waits */
    VERDICT_GIVE_UP,
};

/* For a call that has just started. */
void abandonment_init(struct abandonment *, struct channel *, struct call *);

/*
 * Before each call_send(). Keeps the channel's `gone` up to date. `uploading` says that more of the
 * body is to be read from the client.
 */
enum verdict abandonment_judge(struct abandonment *, bool uploading);
/* Asks the kernel whether the client has left by now. */
bool abandonment_ask(struct abandonment *);
