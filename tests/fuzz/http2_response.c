/*
 * An HTTP/2 upstream's frames, through the whole proxy on loopback. Stream 1 is one app's GET, and
 * stream 3 is another's HEAD. The upstream sends the input after its SETTINGS, and then hangs up.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "http/body.h"
#include "http/parser.h"
#include "whole_proxy.h"

#define PREFACE_SIZE 24
#define FRAME_HEADER_SIZE 9
#define FRAME_HEADERS 1
#define APPS 2

struct end {
    int fd;
    struct buf received;
    bool ended;
};

struct rig {
    struct task task;
    int origin_listener;
    uint16_t origin_port;
    struct sockaddr_un proxy_address;
    socklen_t proxy_address_size;
    struct end apps[APPS], origin;
    unsigned asked;
    struct feed feed;
};

static int new_socket(int family)
{
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(fd >= 0);
    return fd;
}

static void receive(struct end *end)
{
    ssize_t len;
    while ((len = recv(end->fd, buf_reserve(&end->received, 4 * KIB), 4 * KIB, 0)) > 0)
        buf_commit(&end->received, (size_t)len);
    end->ended = len == 0 || errno != EAGAIN;
}

static unsigned count_requests(struct slice sent)
{
    unsigned count = 0;
    for (size_t at = PREFACE_SIZE; at + FRAME_HEADER_SIZE <= sent.len;) {
        const uint8_t *frame = (const uint8_t *)sent.ptr + at;
        count += frame[3] == FRAME_HEADERS;
        at += FRAME_HEADER_SIZE + (size_t)(frame[0] << 16 | frame[1] << 8 | frame[2]);
    }
    return count;
}

static void ask(struct rig *rig)
{
    int fd = rig->apps[rig->asked].fd = new_socket(AF_UNIX);
    REQUIRE(connect(fd, (struct sockaddr *)&rig->proxy_address, rig->proxy_address_size) == 0);
    dprintf(
        fd,
        "%s http://127.0.0.1:%u/ HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nConnection: close\r\n\r\n",
        rig->asked++ == 0 ? "GET" : "HEAD", rig->origin_port);
}

/* Only the first connection is served, so a replay fails. */
static void accept_connections(struct rig *rig)
{
    static const char empty_settings[FRAME_HEADER_SIZE] = {[3] = 4};
    for (int fd; (fd = accept4(rig->origin_listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        if (rig->origin.fd >= 0) {
            abort_socket(fd);
            continue;
        }
        rig->origin.fd = fd;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        REQUIRE(write(fd, empty_settings, sizeof(empty_settings)) > 0);
    }
}

/* Plays the apps and the upstream, one step in each turn of the loop. */
static void play(struct task *task)
{
    struct rig *rig = CONTAINER_OF(task, struct rig, task);
    accept_connections(rig);
    if (rig->origin.fd >= 0)
        receive(&rig->origin);
    unsigned arrived = count_requests(buf_slice(&rig->origin.received));
    struct slice piece;
    if (arrived < APPS && arrived == rig->asked)
        ask(rig);
    else if (arrived >= APPS && feed_next(&rig->feed, rig->feed.arrived, &piece))
        (void)send(rig->origin.fd, piece.ptr, piece.len, MSG_NOSIGNAL);
    else if (arrived >= APPS)
        shutdown(rig->origin.fd, SHUT_WR);
    for (unsigned i = 0; i < rig->asked; i++)
        receive(&rig->apps[i]);
    REQUIRE(arrived >= APPS || (!rig->apps[0].ended && !rig->apps[1].ended));
    if (rig->apps[0].ended && rig->apps[1].ended)
        loop_stop(task->loop);
    else
        task_yield(task);
}

/* One well-formed response, with nothing behind it. Only its body may end short. */
static void check_answer(struct slice bytes, bool answers_head)
{
    struct head head;
    do {
        struct head_input input = {bytes, MIB, &(uint32_t){0}};
        REQUIRE(response_parse(&head, input, answers_head, &(struct failure){0}) == PARSE_DONE);
        REQUIRE(!head.irregular && has_only_crlf(head.text) && head.status != 101);
        bytes = slice_from(bytes, head.text.len);
    } while (head.status < 200);
    REQUIRE(head.framing != FRAMING_UNTIL_CLOSE);
    struct body body;
    body_start(&body, head.framing, head.length);
    for (struct body_piece piece = {.consumed = 1}; !body_is_done(&body) && piece.consumed > 0;) {
        REQUIRE(body_read(&body, bytes, &piece) == NULL);
        bytes = slice_from(bytes, piece.consumed);
    }
    REQUIRE(!body_is_done(&body) || bytes.len == 0);
}

/* The kernel chooses both addresses. Returns the proxy's socket. */
static int open_listeners(struct rig *rig)
{
    union address origin;
    address_parse(&origin, "127.0.0.1", 0);
    socklen_t size = address_size(&origin);
    int fd = rig->origin_listener = new_socket(AF_INET);
    REQUIRE(bind(fd, &origin.any, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
            getsockname(fd, &origin.any, &size) == 0);
    rig->origin_port = address_port(&origin);

    struct sockaddr *proxy = (struct sockaddr *)&rig->proxy_address;
    proxy->sa_family = AF_UNIX;
    rig->proxy_address_size = sizeof(rig->proxy_address);
    fd = new_socket(AF_UNIX);
    REQUIRE(bind(fd, proxy, sizeof(sa_family_t)) == 0 && listen(fd, APPS) == 0 &&
            getsockname(fd, proxy, &rig->proxy_address_size) == 0);
    return fd;
}

static void run_proxy(struct rig *rig, struct config *config)
{
    struct whole_proxy whole;
    whole_proxy_init(&whole, config);
    proxy_listen(whole.proxy, open_listeners(rig), NULL);
    task_init(&rig->task, &whole.loop, play);
    task_wake(&rig->task);
    loop_run(&whole.loop);

    abort_socket(rig->origin.fd);
    whole_proxy_destroy(&whole);
    close(rig->origin_listener);
}

void check_input(struct slice input)
{
    struct config *config = must_exist(config_parse(
        SLICE("defaults: {http_version: 2}\ndns: {servers: 127.0.0.1}"), &(struct problem){""}));
    struct rig rig = {.origin.fd = -1, .feed = feed_start(input, input.len / 4 + 1)};
    run_proxy(&rig, config);
    for (unsigned i = 0; i < APPS; i++) {
        check_answer(buf_slice(&rig.apps[i].received), i == 1);
        buf_clear(&rig.apps[i].received);
        close(rig.apps[i].fd);
    }
    buf_clear(&rig.origin.received);
    feed_end(&rig.feed);
    config_unref(config);
}
