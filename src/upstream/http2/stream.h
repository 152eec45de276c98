/* One HTTP/2 stream: a call's request as frames, and frames as its response. */
#pragma once

#include "http2/library.h"
#include "http2/window.h"
#include "upstream/call.h"

enum h2_phase {
    H2_AWAITING_HEAD, /* or the next one, after an interim head */
    H2_IN_BODY,
    H2_ENDED,
};

struct h2_stream {
    struct call *call;
    nghttp2_session *session;
    TAILQ_ENTRY(h2_stream) unsent_link; /* until it is submitted */
    int32_t id;                         /* 0 until then */
    bool closed;                        /* by nghttp2, which has forgotten it */
    bool deferred;                      /* nghttp2 is waiting for more of the request */

    enum h2_phase phase;
    struct buf heads;   /* their fields, packed; each head starts with its :status */
    size_t whole_heads; /* how much of that is of heads that have ended */
    unsigned status;    /* of the last head, or 0 before its :status */
    unsigned fields;    /* in that head */
    int64_t length;     /* its Content-Length, or -1 */
    uint64_t received;  /* of the body */
    struct window window;
    struct buf data, trailers;
    struct buf *lender; /* the caller has the first `lent` bytes of this, until its next call */
    size_t lent;

    enum loss loss;
    struct failure failure; /* the call's, once it has read all that came before */
};

/* Hands the request to nghttp2. False if that won't take it. */
bool h2_stream_submit(struct h2_stream *);

/* Stops sending on it. The first failure stands; there is none if its response is whole. */
void h2_stream_fail(struct h2_stream *, enum loss, enum error_type, const char *cause,
                    const char *detail);

/* What the peer has sent. A malformed response fails and resets this stream, and no other. */
void h2_stream_take_field(struct h2_stream *, struct slice name, struct slice value);
void h2_stream_take_data(struct h2_stream *, struct slice);
void h2_stream_end_frame(struct h2_stream *, const nghttp2_frame_hd *);

/* These are the transport's members of the same names. */
enum parse_result h2_read_head(struct call *, struct head *);
enum parse_result h2_read_body(struct call *, struct body_piece *);
