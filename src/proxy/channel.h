/*
 * The app's end of one exchange, as messages: a head, data, trailers and an end. Over HTTP/1 that
 * is the client's whole connection, and over HTTP/2 one stream of it.
 */
#pragma once

#include "http/writer.h"
#include "proxy/access_log.h"
#include "proxy/presence.h"

/* How much of a response may wait in a channel's output. */
#define OUTPUT_BATCH (48 * KIB)

enum body_news {
    BODY_PIECE,   /* consume it before reading again */
    BODY_ARRIVED, /* more bytes have come; read again */
    BODY_WAITS,
    BODY_ENDED_SHORT, /* the app will send no more, and may still read */
    BODY_LOST,        /* with the app */
    BODY_MALFORMED,   /* see `fault` */
};

enum exchange_ending {
    EXCHANGE_COMPLETE,
    EXCHANGE_UNSENT,    /* the response is whole, and the rest of the request is given up */
    EXCHANGE_CUT_SHORT, /* the app gets what has come, and must see that there was more */
    EXCHANGE_UNREAD,    /* the app has stopped reading */
    EXCHANGE_REFUSED,   /* nobody has acted on the request. Only a stream can tell its app so */
    EXCHANGE_UPGRADED,
};

struct channel {
    const struct channel_type *type;
    struct client *client;
    /* These four are the client's own, or its stream's. */
    struct task *task;  /* which steps the exchange */
    struct buf *output; /* what the app has yet to be sent, in the protocol's own form */
    mono_t *since;      /* the last progress */
    bool *gone;

    struct presence presence;
    bool keep_alive;    /* the connection is to take further requests */
    bool request_ended; /* the last piece of its body has been read */
    bool takes_chunks;  /* pieces of the response may be as from body_read_chunks() */
    const char *fault;
    size_t before_response; /* output that precedes the final head */
    uint64_t downloaded;    /* of the response's body */
    struct pipe *pipe;      /* what it holds follows the output */
};

/* A protocol. */
struct channel_type {
    /* Without `may_read`, it need not ask the kernel for more. */
    enum body_news (*read_body)(struct channel *, struct body_piece *, bool may_read);
    void (*consume)(struct channel *, const struct body_piece *);
    /* These two may be NULL. The piece is then in the pipe, and needs no consuming. */
    bool (*can_splice_body)(const struct channel *);
    enum body_news (*splice_body)(struct channel *, struct pipe *);

    /*
     * The channel adds its own framing to the changes. A final head may follow another, once the
     * output has been cut back to `before_response` with no flush in between.
     */
    void (*write_head)(struct channel *, const struct head *, struct response_changes *,
                       bool upload_will_end);
    /* With `is_committed`, it may go out before the next flush. */
    void (*write_body)(struct channel *, const struct body_piece *, bool last, bool is_committed);
    /* Sends what it can. For an app that is gone, it discards. */
    void (*flush)(struct channel *);
    /* What is left of the output is still delivered. The channel may be freed. */
    void (*end)(struct channel *, enum exchange_ending);

    /* As in presence.h. `is_unanswered` says that no final head has come. */
    void (*ask)(struct channel *, bool is_unanswered);
    duration_t (*longest_wait)(const struct channel *);
    bool (*is_too_early_to_doubt)(const struct channel *);
};

/*
 * Whether it has the client's socket to itself. Only then can a body be spliced, or a protocol be
 * switched. And only then must presence.h infer that the app has left, since a stream is told.
 */
static inline bool channel_owns_socket(const struct channel *channel)
{
    return channel->task == &channel->client->task;
}

static inline bool channel_is_piping(const struct channel *channel)
{
    return channel->pipe && channel->pipe->held > 0;
}

static inline bool channel_is_empty(const struct channel *channel)
{
    return buf_len(channel->output) == 0 && !channel_is_piping(channel);
}

static inline bool channel_is_full(const struct channel *channel)
{
    return channel_is_piping(channel) ||
           buf_len(channel->output) >= buf_allowance(channel->output, OUTPUT_BATCH);
}
