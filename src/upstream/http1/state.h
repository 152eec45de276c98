/* What this folder's files share: a connection's HTTP/1 state, and the two directions on it. */
#pragma once

#include "net/read_batch.h"
#include "upstream/call.h"

/* The last bytes of a request's body. */
struct body_end {
    char bytes[4];
    uint8_t len;
};

/* The part that starts over with each call. */
struct h1_progress {
    bool head_staged, end_staged; /* put in `output` */
    size_t unstaged;              /* what is left of a piece that is written from the call */
    bool acknowledged, path_checked;
    struct body_end body_end;

    size_t lent; /* of `input`, to the caller until its next call */
    uint32_t scanned;
    bool keep_alive;
    struct body body;
    struct read_batch batch;
};

struct h1_session {
    struct buf output, input;
    struct h1_progress now;
    struct call *validation;
    bool ends_at_parent;
    bool uploading;
    bool last_was_bodiless;
    struct body_end last_body_end;
    duration_t least_round_trip; /* no answer can come sooner */
    uint64_t responses, hinted_responses;
};

static inline struct h1_session *h1_of(const struct call *call)
{
    return call->attempt.conn->session;
}

/* These are the transport's members of the same names. */
void h1_send(struct call *);
enum parse_result h1_read_head(struct call *, struct head *);
enum parse_result h1_read_body(struct call *, struct body_piece *);
uint64_t h1_unread(const struct call *);
bool h1_can_splice(const struct call *);
enum parse_result h1_splice(struct call *, struct pipe *);

/* Drops what was lent, so that `input` holds only what is still unread. */
void h1_take_back(struct h1_session *);

/* Some servers announce a close with an error that answers nothing. It may not all be here yet. */
bool h1_is_farewell(struct slice bytes);
/*
 * For bytes that came with no request to answer, less any blank lines. Tells the connection if they
 * are stray. Returns why it must close.
 */
enum close_reason h1_note_unasked(struct connection *, struct slice bytes);

/* Checks an idle connection by the route's `validate_request`. */
void validation_start(struct connection *);
/* From the connection's task. Tells the pool once it knows. */
void validation_run(struct connection *);
/* Returns why the connection can't serve another request, if it can't. */
enum close_reason validation_end(struct connection *);
