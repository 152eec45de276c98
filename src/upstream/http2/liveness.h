/*
 * Finds out, by PING, whether a silent HTTP/2 connection still leads anywhere. A slow answer gets
 * one PING and no more, as some servers end a connection that sends many.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "upstream/connection.h"

/* A request that had not been acknowledged when its stream ended. */
struct unacknowledged {
    bool exists;
    uint32_t offset;
};

/* Zeroed owes nothing. */
struct liveness {
    mono_t last_heard;
    mono_t silent_since; /* while an answer may be owed, and no PING has shown life; or 0 */
    bool was_left;       /* by a request with no answer, since it was last heard */
    mono_t pinged_at;    /* 0 while no PING is out */
    bool unresponsive;
    struct unacknowledged withdrawn; /* a write that must not arrive */
    struct unacknowledged insisted;  /* one that must */
};

/* The connection takes no new stream until the answer comes. */
void liveness_ping(struct liveness *, struct connection *, nghttp2_session *);
void liveness_note_pong(struct liveness *, struct connection *);
void liveness_note_input(struct liveness *, struct connection *);
/* A request has gone out, or a part of a response has come. */
void liveness_expect_more(struct liveness *, mono_t now);
/* A transfer is leaving the connection. True if that is a reason to PING. */
bool liveness_note_end(struct liveness *, const struct transfer *);

/* Whether it has been silent for too long to be given another request unchecked. */
bool liveness_is_in_doubt(const struct liveness *, const struct connection *);
/* From the connection's task. True if a PING is due. */
bool liveness_check(struct liveness *, struct connection *);
/* Whether to reset it, so that the kernel can't deliver a withdrawn write after an outage. */
bool liveness_calls_for_reset(const struct liveness *, const struct connection *);
