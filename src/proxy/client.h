/* One connection from an app: its requests in turn, and its end. An idle one holds no buffer. */
#pragma once

#include "proxy/internal.h"

enum client_state {
    CLIENT_READING, /* a request's head, or idle before one */
    CLIENT_IN_EXCHANGE,
    CLIENT_IN_TUNNEL,
    CLIENT_STARTING_TLS,
    CLIENT_FINISHING, /* writing the last of a response */
    CLIENT_LINGERING, /* discarding input, as a close with some unread would be a reset */
    CLIENT_DONE,
};

/* What becomes of the connection once a response has been written. */
enum client_ending {
    END_KEEP_ALIVE,
    END_CLOSE,
    END_LINGER,
    END_RESET, /* the only way to show that a body with no framing is cut short */
};

struct client {
    struct task task;
    struct stream stream;
    struct buf input, output;
    struct entrance *entrance;
    LIST_ENTRY(client) link;
    union {
        struct exchange *exchange;
        struct tunnel *tunnel;
        SSL *pending_tls; /* until the answer to CONNECT has been written */
    };
    struct pin *pin;
    struct endpoint *intercepted; /* what its CONNECT asked for, if we ended the TLS inside */
    mono_t since;                 /* the start of the state, or the last progress in it */
    union address address;
    union {
        uint32_t scanned;     /* of the head being read */
        uint32_t last_second; /* of lingering, in which input came */
    };
    enum client_state state : 8;
    enum client_ending ending : 8;
    uint8_t sent_early; /* bytes of the next status line */
    bool served : 1;
    bool turned_away : 1;
    bool acknowledged : 1;
    bool half_closed : 1; /* it has sent its FIN, and was still there afterwards */
    bool gone : 1;
};

static inline struct proxy *client_proxy(const struct client *client)
{
    return client->entrance->proxy;
}

static inline const struct limits *client_limits(const struct client *client)
{
    return &proxy_config(client_proxy(client))->limits;
}

/* With a `refusal`, the client is told that and no more. */
void client_start(struct entrance *, int fd, const union address *, const struct failure *refusal);
void client_free(struct client *);

void client_enter(struct client *, enum client_state);
/* Writes what is left in `output`, and then ends as told. */
void client_finish(struct client *, enum client_ending);

/* Whether it is welcome to send another request after this one. */
bool client_may_stay(const struct client *);
bool client_is_local(const struct client *);

/* Appends to `input`, like stream_fill(), for the rest of a request that has begun. */
ssize_t client_read_more(struct client *, size_t room);
/* Writes `output`. False while some is left. For a client that is gone, it discards. */
bool client_flush(struct client *);
