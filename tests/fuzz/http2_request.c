/*
 * An HTTP/2 app's frames, through the whole proxy. The app sends the input after its preface and
 * its SETTINGS, and then hangs up. The upstream speaks HTTP/1.1, where a bad field would do harm.
 */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "http/body.h"
#include "http/parser.h"
#include "proxy/client.h"
#include "whole_proxy.h"

#define CONNECTIONS 4
/* Enough for a request to reach the upstream, and for its answer to come back. */
#define TURNS_PER_PIECE 6

struct upstream_end {
    int fd;
    struct buf received;
};

struct rig {
    struct task task;
    struct proxy *proxy;
    int app, origin_listener;
    struct upstream_end ends[CONNECTIONS];
    unsigned accepted, turns;
    struct feed feed;
};

/* What has come must be the start of one well-formed request. True once that is whole. */
static bool check_request(struct slice bytes)
{
    struct head head;
    struct head_input input = {bytes, MIB, &(uint32_t){0}};
    enum parse_result result = request_parse(&head, input, &(struct failure){0});
    REQUIRE(result != PARSE_FAILED);
    if (result == PARSE_MORE)
        return false;
    REQUIRE(!head.irregular && has_only_crlf(head.text) && head_count(&head, FIELD_HOST) == 1);
    REQUIRE(!head_has(&head, FIELD_PROXY_AUTHORIZATION) && !head.upgrade);
    bytes = slice_from(bytes, head.text.len);
    struct body body;
    body_start(&body, head.framing, head.length);
    for (struct body_piece piece = {.consumed = 1}; !body_is_done(&body) && piece.consumed > 0;) {
        REQUIRE(body_read(&body, bytes, &piece) == NULL);
        bytes = slice_from(bytes, piece.consumed);
    }
    REQUIRE(!body_is_done(&body) || bytes.len == 0);
    return body_is_done(&body);
}

static void play_upstream(struct rig *rig)
{
    static const char answer[] = "HTTP/1.1 103 \r\n\r\nHTTP/1.1 200 \r\nConnection: close\r\n"
                                 "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\na: b\r\n\r\n";
    for (int fd; (fd = accept4(rig->origin_listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        if (rig->accepted < CONNECTIONS)
            rig->ends[rig->accepted++].fd = fd;
        else
            abort_socket(fd);
    }
    for (struct upstream_end *end = rig->ends; end < rig->ends + rig->accepted; end++) {
        ssize_t len = recv(end->fd, buf_reserve(&end->received, 64 * KIB), 64 * KIB, 0);
        buf_commit(&end->received, (size_t)MAX(len, 0));
        if (len > 0 && check_request(buf_slice(&end->received)))
            (void)send(end->fd, answer, strlen(answer), MSG_NOSIGNAL);
    }
}

static void play(struct task *task)
{
    struct rig *rig = CONTAINER_OF(task, struct rig, task);
    struct client *client = LIST_FIRST(&rig->proxy->clients);
    play_upstream(rig);
    char ignored[4 * KIB];
    while (recv(rig->app, ignored, sizeof(ignored), 0) > 0)
        continue;
    task_yield(task);
    if (rig->turns++ == 0) {
        /* This stands in for a TLS handshake. */
        static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
        REQUIRE(client && write(rig->app, preface, sizeof(preface) - 1) > 0);
        client->chose_http2 = true;
    }
    struct slice piece;
    if (rig->turns % TURNS_PER_PIECE != 0)
        return;
    if (feed_next(&rig->feed, rig->feed.arrived, &piece))
        (void)send(rig->app, piece.ptr, piece.len, MSG_NOSIGNAL);
    else if (rig->feed.input.len % 2 == 0 || shutdown(rig->app, SHUT_WR) != 0 || !client ||
             client->gone || client->state != CLIENT_IN_HTTP2)
        loop_stop(task->loop);
}

static int listen_at(struct sockaddr *address, socklen_t size, socklen_t *bound_size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
            getsockname(fd, address, bound_size) == 0);
    return fd;
}

/* Whichever host a request names, it is led to the one upstream. */
static struct config *start_upstream(struct rig *rig)
{
    union address origin;
    address_parse(&origin, "127.0.0.1", 0);
    socklen_t size = address_size(&origin);
    rig->origin_listener = listen_at(&origin.any, size, &size);
    char text[200];
    (void)snprintf(text, sizeof(text),
                   "upstreams: [{match: '*', connect_to: '127.0.0.1:%u'}]\n"
                   "dns: {servers: 127.0.0.1}\nlimits: {max_header_size: 4KiB}",
                   address_port(&origin));
    return must_exist(config_parse(slice_of(text), &(struct problem){""}));
}

static void connect_app(struct rig *rig)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof(address);
    proxy_listen(rig->proxy, listen_at((struct sockaddr *)&address, sizeof(sa_family_t), &size),
                 NULL);
    rig->app = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(connect(rig->app, (struct sockaddr *)&address, size) == 0);
}

void check_input(struct slice input)
{
    struct rig rig = {.feed = feed_start(input, input.len / 2 + 1)};
    struct config *config = start_upstream(&rig);
    struct whole_proxy whole;
    whole_proxy_init(&whole, config);
    rig.proxy = whole.proxy;
    connect_app(&rig);
    task_init(&rig.task, &whole.loop, play);
    task_wake(&rig.task);
    loop_run(&whole.loop);

    task_cancel(&rig.task);
    for (unsigned i = 0; i < rig.accepted; i++) {
        abort_socket(rig.ends[i].fd);
        buf_clear(&rig.ends[i].received);
    }
    close(rig.origin_listener);
    whole_proxy_destroy(&whole);
    close(rig.app);
    feed_end(&rig.feed);
    config_unref(config);
}
