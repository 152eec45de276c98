/* One connection from an app, and what all its states share. An idle one holds no buffer. */
#pragma once

#include "peer/peer.h"
#include "proxy/internal.h"

/* An app that was just served may already be sending again; it is answered, and told to close. */
#define CLOSING_GRACE SECOND

enum client_state {
    CLIENT_SNIFFING, /* awaiting the first bytes, which tell the protocol */
    CLIENT_STARTING_TLS,
    CLIENT_READING, /* a request's head, or idle before one */
    CLIENT_IN_EXCHANGE,
    CLIENT_IN_HTTP2,
    CLIENT_IN_TUNNEL,
    CLIENT_FINISHING, /* writing the last of a response */
    CLIENT_LINGERING, /* discarding input, as a close with some unread would be a reset */
    CLIENT_DONE,
};

/* What becomes of the connection once a response has been written. */
enum client_ending {
    END_KEEP_ALIVE,
    END_CLOSE,
    END_LINGER,
    END_RESET, /* the only way to show that bytes with no framing are cut short */
};

struct client {
    struct task task;
    struct stream stream;
    struct buf input, output;
    struct proxy_listener *listener;
    LIST_ENTRY(client) link;
    struct exchange *exchange;
    struct app_session *http2;
    struct tunnel *tunnel; /* while sniffing, a held one or NULL */
    struct pin *pin;
    struct candidate *candidate; /* for interception, until it has shown that it accepts that */
    struct endpoint *authority;  /* what its CONNECT named, if we look inside; or else NULL */
    struct captured *captured;   /* or NULL. Its `authority` is its SNI, or else its address */
    mono_t since;                /* the start of the state, or the last progress in it */
    mono_t last_input;           /* how early the last bytes that were read may have come */
    struct peer peer;
    union address address;
    union {
        uint32_t scanned;     /* of the head being read */
        uint32_t last_second; /* of lingering, in which input came */
    };
    enum client_state state : 8;
    enum client_ending ending : 8;
    uint16_t connect_port; /* 0 unless it has sent CONNECT */
    uint8_t sent_early;    /* bytes of the next status line */
    bool gone;
    bool allowed : 1; /* by `allow`, as it stands now */
    bool served : 1;
    bool chose_http2 : 1; /* by ALPN */
    bool turned_away : 1;
    bool acknowledged : 1;
    bool awaits_input : 1;   /* the last read found nothing */
    bool tried_upstream : 1; /* while sniffing */
    bool kept_alive : 1;     /* TCP keepalive is on */
    bool logs_in : 1;        /* it has used NTLM or Negotiate, which log in a connection */
};

static inline struct proxy *client_proxy(const struct client *client)
{
    return client->listener->proxy;
}

static inline const struct config *client_config(const struct client *client)
{
    return proxy_config(client_proxy(client));
}

static inline const struct budget *client_budget(const struct client *client)
{
    return &client->task.loop->buffers.budget;
}

static inline const struct limits *client_limits(const struct client *client)
{
    return &client_config(client)->limits;
}

void client_enter(struct client *, enum client_state);
/* Writes what is left in `output`, and then ends as told. */
void client_finish(struct client *, enum client_ending);

/* Whether it is welcome to send another request after this one. */
bool client_may_stay(const struct client *);
/* Whether its listener has closed for good, so that it is not waited for. */
bool client_must_hurry(const struct client *);
/* How long its next request is waited for. */
duration_t client_idle_patience(const struct client *);
bool client_is_local(const struct client *);
/* Asks the kernel. A FIN alone may be a half-close, and does not count. */
bool client_has_closed(const struct client *);
/* The first call of either asks the kernel, which knows only while the app is there. */
uid_t client_user(struct client *);
void client_describe(struct client *, struct peer_description *);

/* Appends to `input` like stream_fill(). `continues` says that a message has already begun. */
ssize_t client_read(struct client *, size_t room, bool continues);
/* The same for more of a body, into an empty pipe. */
ssize_t client_splice(struct client *, struct pipe *, uint64_t most);
/* Writes `output`. False while some is left. For a client that is gone, it discards. */
bool client_flush(struct client *);
/* As appending to `output`, but what the socket takes at once is not copied. */
void client_write(struct client *, struct slice);
