#include "proxy/session.h"

#include "net/tcp.h"
#include "proxy/capture/captured.h"
#include "proxy/exchange.h"
#include "proxy/guard.h"
#include "proxy/http1/session.h"
#include "proxy/http2/session.h"
#include "proxy/intercept/intercept.h"
#include "proxy/reply.h"
#include "proxy/sniff.h"
#include "proxy/tunnel.h"

#define STEPS_PER_TURN 32
#define MOST_LINGERING_REFUSALS 16
/* A close with unread input is a reset, which can destroy the answer on a slow link. */
#define LINGER_SILENCE (5 * SECOND)
/* A client that never stops sending must not keep its place for ever. */
#define LONGEST_LINGER (30 * SECOND)

/* Each of these steps returns false to wait. */

static bool finish_response(struct client *client)
{
    bool closing = client->ending == END_CLOSE || client->ending == END_LINGER;
    if (!client_flush(client) || (closing && !client->gone && !stream_shutdown(&client->stream))) {
        if (!task_due(&client->task, client->since + client_limits(client)->client_stall_timeout))
            return false;
        client->ending = END_RESET;
    }
    if (client->ending == END_RESET)
        stream_abort(&client->stream);
    else if (client->ending == END_CLOSE && !client->gone)
        closer_add(&client_proxy(client)->io->closer, stream_detach(&client->stream));
    if (client->gone || client->ending == END_CLOSE || client->ending == END_RESET)
        client_enter(client, CLIENT_DONE);
    else
        client_enter(client, client->ending == END_LINGER ? CLIENT_LINGERING : CLIENT_READING);
    return true;
}

static bool linger(struct client *client)
{
    mono_t now = task_now(&client->task);
    pin_end(&client->pin);
    ssize_t len = stream_fill(&client->stream, &client->input, 64 * KIB);
    buf_clear(&client->input);
    if (len > 0)
        client->last_second = (uint32_t)((now - client->since) / SECOND);
    bool hurries = client_must_hurry(client) || client_proxy(client)->paused;
    duration_t silence = hurries ? CLOSING_GRACE : LINGER_SILENCE;
    mono_t deadline = client->since + MIN(client->last_second * SECOND + silence, LONGEST_LINGER);
    if (len == IO_EOF || len == IO_ERROR || task_due(&client->task, deadline))
        client_enter(client, CLIENT_DONE);
    return len > 0 || client->state == CLIENT_DONE;
}

static bool step(struct client *client)
{
    switch (client->state) {
    case CLIENT_SNIFFING:
        return sniff_step(client);
    case CLIENT_STARTING_TLS:
        return intercept_step(client);
    case CLIENT_READING:
        return http1_read_request(client);
    case CLIENT_IN_EXCHANGE:
        return exchange_step(client->exchange);
    case CLIENT_IN_HTTP2:
        return http2_step(client->http2);
    case CLIENT_IN_TUNNEL:
        return tunnel_step(client->tunnel);
    case CLIENT_FINISHING:
        return finish_response(client);
    case CLIENT_LINGERING:
        return linger(client);
    case CLIENT_DONE:
        break;
    }
    return false;
}

/*
 * No timeout ends a call or a tunnel by default, so the kernel must find a client that has died.
 * The listener can't hand this down: a probe's answer would hide when a queued client had left.
 */
static void keep_alive_if_silent(struct client *client)
{
    if (client->kept_alive || !(client->exchange || client->tunnel || client->http2) ||
        !task_due(&client->task, client->since + KEEP_ALIVE_AFTER))
        return;
    client->kept_alive = true;
    tcp_keep_alive(client->stream.fd, client_config(client)->defaults.settings.tcp_keepalive);
}

static void run(struct task *task)
{
    struct client *client = CONTAINER_OF(task, struct client, task);
    unsigned steps = 0;
    while (steps < STEPS_PER_TURN && step(client))
        steps++;
    if (client->state == CLIENT_DONE) {
        session_end(client);
    } else if (steps == STEPS_PER_TURN) {
        task_yield(task);
    } else {
        buf_shrink(&client->input);
        keep_alive_if_silent(client);
    }
}

void session_start(struct proxy_listener *listener, int fd, const union address *address)
{
    struct proxy *proxy = listener->proxy;
    struct loop *loop = proxy->io->loop;
    struct client *client = recycler_take(&proxy->spare_clients, sizeof(*client));
    *client = (struct client){.input = loop_buf(loop),
                              .output = loop_buf(loop),
                              .listener = listener,
                              .last_input = listener->queued_since,
                              .address = *address};
    task_init(&client->task, loop, run);
    stream_open(&client->stream, fd, &client->task);
    LIST_INSERT_HEAD(&proxy->clients, client, link);
    listener->clients++;
    if (listener->capture)
        captured_start(client);
    client_enter(client,
                 client->captured || listener->accepts_tls ? CLIENT_SNIFFING : CLIENT_READING);
    task_wake(&client->task);

    struct failure refusal;
    if (guard_connection(client, &refusal)) {
        proxy->counters.clients++;
        return;
    }
    client->turned_away = true;
    reply_refuse(client, NULL, NULL, &refusal);
    if (++proxy->turned_away > MOST_LINGERING_REFUSALS)
        client->ending = END_CLOSE;
}

void session_reconfigure(struct client *client)
{
    guard_reconsider(client);
    if (client->tunnel)
        tunnel_reconsider(client->tunnel);
    if (client->http2)
        http2_reconsider(client->http2);
    task_wake(&client->task);
}

void session_end(struct client *client)
{
    struct proxy *proxy = client_proxy(client);
    if (client->exchange)
        exchange_abort(client->exchange);
    if (client->http2)
        http2_abort(client->http2);
    if (client->tunnel)
        tunnel_abort(client->tunnel);
    pin_end(&client->pin);
    /* A FIN would pass for the end of a body that has no length. */
    if (client->state == CLIENT_FINISHING &&
        (client->ending == END_RESET || buf_len(&client->output) > 0))
        stream_abort(&client->stream);
    client_enter(client, CLIENT_DONE);
    stream_close(&client->stream);
    task_cancel(&client->task);
    buf_clear(&client->input);
    buf_clear(&client->output);
    candidate_end(client);
    captured_free(client->captured);
    free(client->authority);
    LIST_REMOVE(client, link);
    *(client->turned_away ? &proxy->turned_away : &proxy->counters.clients) -= 1;
    client->listener->clients--;
    proxy_listener_free_if_unused(client->listener);
    recycler_give(&proxy->spare_clients, client, sizeof(*client));
    if (proxy->paused)
        proxy_wake_listeners(proxy);
    if (proxy->drained)
        task_wake(proxy->drained);
}
