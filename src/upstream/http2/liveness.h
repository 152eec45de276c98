/*
 * Finds out, by PING, whether a silent HTTP/2 connection still leads anywhere. A slow answer gets
 * one PING and no more.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "upstream/call.h"

/* A request that had not been acknowledged when its stream ended. */
struct unacknowledged {
    bool exists;
    uint32_t offset;
};

struct liveness {
    struct connection *conn;
    nghttp2_session *session;
    mono_t last_heard;
    mono_t silent_since; /* while an answer may be owed, and no PING has shown life; or 0 */
    bool was_left;       /* by a request with no answer, since it was last heard */
    mono_t pinged_at;    /* 0 while no PING is out */
    unsigned pings;      /* since the last part of a response */
    bool unresponsive;
    struct unacknowledged withdrawn;   /* a write that must not arrive */
    struct unacknowledged must_arrive; /* one that must */
};

/* The connection takes no new stream until the answer comes. False if no PING may be sent. */
bool liveness_ping(struct liveness *);
/*
 * Whether it may be given the call now. If it has been silent too long, it gets a PING. A request
 * that can be replayed elsewhere goes out together with that, and any other waits for the answer.
 */
bool liveness_admit(struct liveness *, const struct call *);
/* From the connection's task: sends a PING that is due, or gives up on one. */
void liveness_check(struct liveness *);

void liveness_note_pong(struct liveness *);
void liveness_note_input(struct liveness *);
/* A part of a response has come. */
void liveness_note_answer(struct liveness *);
/* A request has gone out. */
void liveness_expect_more(struct liveness *);
/* A call is leaving the connection. */
void liveness_note_end(struct liveness *, const struct call *);

/* Whether to reset it, so that the kernel can't deliver a withdrawn write after an outage. */
bool liveness_needs_reset(const struct liveness *);
