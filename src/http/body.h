/* Takes the framing off an HTTP/1 body, and puts framing on one. */
#pragma once

#include "base/buf.h"
#include "base/failure.h"
#include "http/message.h"

#define MAX_CHUNK_LINE 4096
#define MAX_TRAILERS 16384

enum body_state {
    BODY_IN_DATA,
    BODY_AFTER_CHUNK,
    BODY_AT_CHUNK_LINE,
    BODY_AT_TRAILERS,
    BODY_DONE,
};

struct body {
    enum framing framing;
    enum body_state state;
    uint64_t remaining; /* of the body, or of this chunk */
    bool lenient;       /* a response's lines are mended where a request's are refused */
    bool irregular;     /* that has happened, here or in the head */
};

struct body_piece {
    size_t consumed;       /* 0 if it takes more input to go on */
    struct slice data;     /* may be empty; after a fault, the line that has it */
    size_t framing;        /* how much of `data` is framing; only body_read_chunks() leaves any */
    struct slice trailers; /* whole lines, with the piece that ends a chunked body */
};

/* What body_read() returns for trailers past MAX_TRAILERS. */
extern const char trailers_too_large[];

void body_start(struct body *, enum framing, uint64_t length);
void body_start_response(struct body *, const struct head *);

/* Reads one piece from the front of `input`. NULL, or a phrase that names the fault. */
const char *body_read(struct body *, struct slice input, struct body_piece *);

/*
 * The same for a run of whole chunks in their simplest form, if `input` starts with one.
 * The piece holds them as they are, to be passed on as a chunked body. If it ends the body, it
 * holds the last chunk too.
 */
bool body_read_chunks(struct body *, struct slice input, struct body_piece *);
/* Takes the framing off such a piece, in place. `bytes` is where its data lies. */
void body_join_chunks(struct body_piece *, char *bytes);

/* Describes a fault that body_read() found in a response. */
void body_failure(struct failure *, const char *fault, const struct body_piece *);

/* For data that was passed on unread; at most `remaining`. */
void body_skip(struct body *, size_t len);

static inline bool body_is_done(const struct body *body)
{
    return body->state == BODY_DONE;
}

static inline bool body_is_worth_splicing(const struct body *body)
{
    return body->framing == FRAMING_LENGTH && body->remaining >= 64 * KIB;
}

/* How much of it to read into `input` at a time. */
size_t body_read_size(const struct body *, const struct buf *input);

/* Takes the next field off a piece's trailers, skipping those that a trailer may not be. */
bool trailer_next(struct slice *trailers, struct field *);

/* `size` is not 0. */
void body_write_chunk_line(struct buf *, size_t size);
void body_write(struct buf *, enum framing, struct slice data);
void body_write_end(struct buf *, enum framing, struct slice trailers);
