/*
 * What the files of this folder share. The client's task reads and writes the socket, and admits
 * requests. Each stream has a task of its own for its exchange, so that none waits for another.
 */
#pragma once

#include "http2/library.h"
#include "http2/window.h"
#include "proxy/channel.h"
#include "proxy/http2/goaway.h"

struct app_session {
    struct client *client;
    nghttp2_session *session;
    struct windows windows;
    struct goaway goaway;
    LIST_HEAD(, app_stream) streams;
    unsigned stream_count;
    mono_t idle_since;                   /* while it has no stream */
    struct app_stream *in_head;          /* the one whose head is arriving, or NULL */
    TAILQ_HEAD(, app_stream) unadmitted; /* whose heads have come, or have failed */
    TAILQ_HEAD(, app_stream) unsent;     /* with heads that nghttp2 has not been given */
    size_t overrun;                      /* bytes that came beyond their streams' windows */
    bool mid_request;                    /* the last frame left one unfinished */
    bool is_lost;                        /* nothing more can be read or written */
};

enum stream_phase {
    STREAM_IN_HEAD,
    STREAM_UNADMITTED,
    STREAM_IN_EXCHANGE,
    STREAM_FINISHING, /* sending the last of its response */
};

struct app_stream {
    struct channel channel;
    struct task task;
    struct app_session *h2;
    struct exchange *exchange;
    LIST_ENTRY(app_stream) link;
    TAILQ_ENTRY(app_stream) unadmitted_link, unsent_link;
    int32_t id;
    enum stream_phase phase;
    mono_t since;
    mono_t turn;    /* of the loop, in which it last ran */
    unsigned steps; /* in that turn */
    bool closed;    /* nghttp2 no longer leads to it */
    bool gone;

    /* The request */
    struct buf fields; /* packed, until it is admitted */
    size_t head_size;
    struct buf input, trailers_in;
    struct window window;
    uint64_t length; /* its Content-Length, or UINT64_MAX */
    uint64_t received;
    mono_t last_input; /* how early its last frame may have come */
    bool is_head, expects_continue;
    bool end_received;
    struct failure *refusal; /* of a head that did not come whole; or NULL */

    /* The response */
    struct buf output; /* heads as packed fields, each from its :status on; and then data */
    size_t heads_len;
    struct buf trailers_out;
    bool response_ended; /* all of it is in the output, or has left */
    bool deferred;       /* nghttp2 is waiting for more data */
    bool end_sent;
};

/* frames.c: a server session that reports to `h2`. */
nghttp2_session *app_frames_new(struct app_session *h2);

/* session.c: reads all that the kernel has. False if that takes another turn. */
bool app_session_catch_up(struct app_session *);

/* stream.c */

enum leaving {
    LEFT_BY_RESET, /* of the stream */
    LEFT_BY_CLOSE, /* of the connection */
    LEFT_UNTIMED,  /* by a reset of the connection, which leaves no time behind */
    LEFT_UNSERVED, /* it was we who ended the stream, so the app may send the request again */
};

struct app_stream *app_stream_new(struct app_session *, int32_t id);
/* Its head has come, or with a failure never will. It then waits to be admitted. */
void app_stream_end_head(struct app_stream *, const struct failure *);
/* Starts its exchange, or answers it. False to wait. */
bool app_stream_admit(struct app_stream *);
/* No more frames come or go on it. */
void app_stream_close(struct app_stream *, enum leaving);
/* Ends it where it stands. */
void app_stream_free(struct app_stream *);

/* request.c */

void app_request_take_field(struct app_stream *, struct slice name, struct slice value);
void app_request_take_trailer(struct app_stream *, struct slice name, struct slice value);
void app_request_take_data(struct app_stream *, struct slice);
void app_request_end_frame(struct app_stream *, const nghttp2_frame *);
/* NULL, or a phrase that names the fault. The head points into the stream's `fields`. */
const char *app_request_read_head(struct app_stream *, struct head *);
/* These two, and the first three below, are the channel's members of the same names. */
enum body_news app_request_read_body(struct channel *, struct body_piece *, bool may_read);
void app_request_consume(struct channel *, const struct body_piece *);

/* response.c */

void app_response_write_head(struct channel *, const struct head *, struct response_changes *,
                             bool upload_will_end);
void app_response_write_body(struct channel *, const struct body_piece *, bool last,
                             bool is_committed);
void app_response_flush(struct channel *);
/* Drops what has not left. */
void app_response_discard(struct app_stream *);
/* Gives nghttp2 the heads of the next stream that has some. False if there is none. */
bool app_response_submit_next(struct app_session *);
/* Moves the data of a DATA frame to the client's output. */
void app_response_take_data(struct app_stream *, size_t len);

static inline struct app_stream *app_stream_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, struct app_stream, channel);
}
