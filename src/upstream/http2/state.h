/* A connection's HTTP/2 state, and what the peer's frames do to it. */
#pragma once

#include "upstream/http2/liveness.h"
#include "upstream/http2/stream.h"

struct h2_session {
    struct connection *conn;
    nghttp2_session *session;
    struct buf output;
    TAILQ_HEAD(, h2_stream) unsent;
    struct recycler streams;
    struct windows windows;
    struct liveness liveness;
    uint32_t own_error;  /* in the GOAWAY that nghttp2 has sent */
    uint32_t peer_error; /* in the GOAWAY that has come */
    bool has_settings;
    bool has_served;          /* the peer has taken at least one request */
    bool mid_response;        /* the last frame read left one unfinished */
    uint32_t acknowledged_at; /* what had been written when that was last done at once */
    int32_t receiving;        /* the stream of the last frame that began to arrive */
};

/* A client session that reports to `h2`. */
nghttp2_session *h2_frames_new(struct h2_session *h2);

/* How many streams the peer allows; 0 until it has said. */
unsigned h2_capacity(const struct h2_session *);

/* The peer will take no more requests on it. */
void h2_retire(struct h2_session *, enum close_reason);
