#include "proxy/http1/channel.h"

#include "net/read_batch.h"
#include "proxy/exchange.h"

/* A larger response may still be in the kernel at the close, where a stray byte would reset it. */
#define SAFE_TO_CLOSE_ON (32 * KIB)

struct http1_channel {
    struct channel channel;
    struct body body; /* of the request */
    struct read_batch batch;
    enum framing framing; /* of the response */
    bool http10;
};

static struct http1_channel *http1_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct http1_channel, channel);
}

/* The request's body */

static enum body_news after_reading(struct http1_channel *http1, ssize_t len)
{
    if (len != IO_AGAIN)
        return len > 0 ? BODY_ARRIVED : len == IO_EOF ? BODY_ENDED_SHORT : BODY_LOST;
    if (http1->body.framing == FRAMING_LENGTH)
        read_batch_wait(&http1->batch, &http1->channel.client->stream, http1->body.remaining);
    return BODY_WAITS;
}

static enum body_news read_body(struct channel *channel, struct body_piece *piece, bool may_read)
{
    struct client *client = channel->client;
    struct body *body = &http1_of(channel)->body;
    if ((channel->fault = body_read(body, buf_slice(&client->input), piece)))
        return BODY_MALFORMED;
    channel->request_ended = body_is_done(body);
    if (piece->consumed > 0)
        return BODY_PIECE;
    if (!may_read && buf_len(&client->input) == 0)
        return BODY_WAITS;
    read_batch_check(&http1_of(channel)->batch, &client->stream);
    size_t room = body_read_size(body, &client->input);
    return after_reading(http1_of(channel), client_read(client, room, true));
}

static bool can_splice_body(const struct channel *channel)
{
    const struct body *body = &CONTAINER_OF(channel, struct http1_channel, channel)->body;
    return body_is_worth_splicing(body) && buf_len(&channel->client->input) == 0 &&
           !channel->client->stream.tls;
}

static enum body_news splice_body(struct channel *channel, struct pipe *pipe)
{
    struct http1_channel *http1 = http1_of(channel);
    read_batch_check(&http1->batch, &channel->client->stream);
    ssize_t len = client_splice(channel->client, pipe, http1->body.remaining);
    if (len <= 0)
        return after_reading(http1, len);
    body_skip(&http1->body, (size_t)len);
    channel->request_ended = body_is_done(&http1->body);
    return BODY_PIECE;
}

static void consume(struct channel *channel, const struct body_piece *piece)
{
    buf_consume(&channel->client->input, piece->consumed);
}

/* The response */

static void write_head(struct channel *channel, const struct head *head,
                       struct response_changes *changes, bool upload_will_end)
{
    struct http1_channel *http1 = http1_of(channel);
    struct client *client = channel->client;
    if (head->status >= 200 || head->status == 101) {
        http1->framing = head->framing;
        if (head->framing == FRAMING_CHUNKED || head->framing == FRAMING_UNTIL_CLOSE)
            http1->framing = http1->http10 ? FRAMING_UNTIL_CLOSE : FRAMING_CHUNKED;
        channel->takes_chunks = http1->framing == FRAMING_CHUNKED;
        channel->keep_alive = channel->keep_alive && client_may_stay(client) &&
                              http1->framing != FRAMING_UNTIL_CLOSE && upload_will_end;
    } else if (http1->http10) {
        return;
    }
    changes->framing = http1->framing;
    changes->keep_alive = channel->keep_alive;
    changes->idle_timeout = client_limits(client)->client_idle_timeout;
    write_response(&client->output, head, changes);
}

static void write_body(struct channel *channel, const struct body_piece *piece, bool last,
                       bool is_committed)
{
    enum framing framing = http1_of(channel)->framing;
    bool goes_as_it_is = framing != FRAMING_CHUNKED || piece->framing > 0;
    if (is_committed && goes_as_it_is && piece->data.len >= OUTPUT_BATCH)
        client_write(channel->client, piece->data);
    else
        body_write(channel->output, goes_as_it_is ? FRAMING_LENGTH : framing, piece->data);
    if (last && piece->framing == 0)
        body_write_end(channel->output, framing, piece->trailers);
}

static void give_pipe_back(struct channel *channel)
{
    pipe_give(&client_proxy(channel->client)->io->pipes, channel->pipe);
    channel->pipe = NULL;
}

static void flush(struct channel *channel)
{
    struct client *client = channel->client;
    if (!client_flush(client) || !channel_is_piping(channel))
        return;
    size_t held = channel->pipe->held;
    if (client->gone || pipe_flush(channel->pipe, &client->stream) == IO_ERROR) {
        client->gone = true;
        give_pipe_back(channel);
    } else if (channel->pipe->held < held) {
        client->since = task_now(&client->task);
    }
}

static enum client_ending ending_of(const struct http1_channel *http1, enum exchange_ending how)
{
    const struct channel *channel = &http1->channel;
    if (how == EXCHANGE_UNREAD ||
        (how == EXCHANGE_CUT_SHORT && http1->framing == FRAMING_UNTIL_CLOSE))
        return END_RESET;
    if (!channel->request_ended)
        return END_LINGER;
    if (how == EXCHANGE_COMPLETE && channel->keep_alive)
        return END_KEEP_ALIVE;
    return buf_len(&channel->client->input) > 0 || channel->downloaded > SAFE_TO_CLOSE_ON
               ? END_LINGER
               : END_CLOSE;
}

static void end(struct channel *channel, enum exchange_ending how)
{
    struct http1_channel *http1 = http1_of(channel);
    struct client *client = channel->client;
    client->exchange = NULL;
    read_batch_end(&http1->batch, &client->stream);
    if (channel->pipe)
        give_pipe_back(channel);
    if (how != EXCHANGE_UPGRADED)
        client_finish(client, ending_of(http1, how));
    recycler_give(&client_proxy(client)->spare_channels, http1, sizeof(*http1));
}

/* Whether the app still waits */

static void ask(struct channel *channel, bool is_unanswered)
{
    presence_ask(&channel->presence, channel->client,
                 is_unanswered && buf_len(channel->output) == 0);
}

static duration_t longest_wait(const struct channel *channel)
{
    return presence_longest_wait(channel->client);
}

static bool is_too_early_to_doubt(const struct channel *channel)
{
    return presence_is_too_early_to_doubt(channel->client);
}

static const struct channel_type http1_type = {
    .read_body = read_body,
    .consume = consume,
    .can_splice_body = can_splice_body,
    .splice_body = splice_body,
    .write_head = write_head,
    .write_body = write_body,
    .flush = flush,
    .end = end,
    .ask = ask,
    .longest_wait = longest_wait,
    .is_too_early_to_doubt = is_too_early_to_doubt,
};

void http1_start_exchange(struct client *client, const struct head *head,
                          const struct target *target)
{
    assert(client->state == CLIENT_READING);
    struct http1_channel *http1 =
        recycler_take(&client_proxy(client)->spare_channels, sizeof(*http1));
    *http1 = (struct http1_channel){.channel = {.type = &http1_type,
                                                .client = client,
                                                .task = &client->task,
                                                .output = &client->output,
                                                .since = &client->since,
                                                .gone = &client->gone,
                                                .keep_alive = head->keep_alive},
                                    .http10 = head->http10};
    body_start(&http1->body, head->framing, head->length);
    http1->channel.request_ended = body_is_done(&http1->body);
    client->exchange = exchange_start(&http1->channel, head, target);
    client_enter(client, CLIENT_IN_EXCHANGE);
}
