/* One HTTP/2 stream, translated from and to the HTTP/1.1 text of its transfer. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "upstream/connection.h"

/* With the buffers on the way to the client, a stalled stream holds under 1 MiB. */
#define H2_STREAM_WINDOW (512 * KIB)

struct h2_stream {
    struct transfer *transfer;
    nghttp2_session *session;
    int32_t id;
    bool closed; /* by nghttp2, which has forgotten it */

    struct body request_body;
    bool deferred; /* nghttp2 is waiting for more of that */

    struct buf heads;  /* interim ones, whole */
    struct buf fields; /* of the head or trailers being received, then of the final head */
    struct buf trailers;
    struct buf data;
    unsigned status;
    int64_t length; /* what is left of Content-Length, or -1 */
    bool announces_trailers;
    bool has_final_head, ended;

    bool head_given, end_given;
    enum framing framing;

    struct failure failure; /* the transfer's, once it has read all that came before */
    enum loss loss;
};

/* Submits the transfer's request, for a zeroed stream. False if nghttp2 won't take it. */
bool h2_stream_open(struct h2_stream *, struct transfer *, nghttp2_session *);
/* Resets it, unless it is complete. */
void h2_stream_close(struct h2_stream *);

/* Call after more of the request has come. */
void h2_stream_resume(struct h2_stream *);

/* What nghttp2 has received. The first is false if the field makes the head too large. */
bool h2_stream_take_field(struct h2_stream *, struct slice name, struct slice value);
void h2_stream_end_fields(struct h2_stream *);

/* As a transport's `receive`. */
ssize_t h2_stream_receive(struct h2_stream *, size_t room);
