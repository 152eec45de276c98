#include "proxy/sniff.h"

#include "http/parser.h"
#include "net/tcp.h"
#include "proxy/captured.h"
#include "proxy/guard.h"
#include "proxy/intercept.h"
#include "proxy/reply.h"
#include "proxy/tunnel.h"

#define FIRST_READ (16 * KIB)
/* After this much silence the upstream is dialled, in case it is the one to speak first. */
#define GREETING_DELAY (300 * MILLISECOND)
#define GREETING_DELAY_ON_WEB_PORTS (2 * SECOND)

enum protocol {
    PROTOCOL_UNDECIDED,
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP1_TO_PROXY, /* CONNECT, or a whole URL */
    PROTOCOL_HTTP2,          /* without TLS */
    PROTOCOL_TLS,
    PROTOCOL_OTHER,
};

/* What the bytes are */

static bool may_become(struct slice start, const char *whole)
{
    return slice_equal(start, slice_first(slice_of(whole), start.len));
}

/* Another protocol may send a bare word and wait, so only these are waited for. */
static bool may_become_request_line(struct slice start)
{
    static const char *const methods[] = {
        "GET ",   "HEAD ",  "POST ",   "PUT ",      "DELETE ",    "OPTIONS ", "PATCH ",
        "TRACE ", "QUERY ", "PURGE ",  "PROPFIND ", "PROPPATCH ", "MKCOL ",   "COPY ",
        "MOVE ",  "LOCK ",  "UNLOCK ", "REPORT ",   "SEARCH ",    "CONNECT ", "PRI "};
    size_t space = slice_find(start, ' ');
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (may_become(slice_first(start, space + 1), methods[i]))
            return true;
    }
    struct slice target = slice_from(start, MIN(space + 1, start.len));
    return space < start.len && (may_become(slice_first(target, 1), "/") ||
                                 may_become(slice_first(target, strlen("http")), "http"));
}

static enum protocol recognise_line(struct slice line)
{
    if (slice_equal(line, SLICE("PRI * HTTP/2.0\r")))
        return PROTOCOL_HTTP2;
    if (!memmem(line.ptr, line.len, " HTTP/", strlen(" HTTP/")))
        return PROTOCOL_OTHER;
    slice_split(&line, ' ');
    return line.ptr[0] == '/' || line.ptr[0] == '*' ? PROTOCOL_HTTP1 : PROTOCOL_HTTP1_TO_PROXY;
}

static enum protocol recognise(struct slice bytes, size_t longest_line, struct client_hello *hello)
{
    enum hello_result tls = client_hello_read(bytes, hello);
    if (tls != HELLO_DONE)
        *hello = (struct client_hello){.offers_http1 = true};
    if (tls != HELLO_NOT_TLS)
        return tls == HELLO_MORE ? PROTOCOL_UNDECIDED : PROTOCOL_TLS;
    struct slice text = slice_from(bytes, leading_line_breaks(bytes));
    struct slice line = slice_first(text, slice_find(text, '\n'));
    for (size_t i = 0; i < line.len && line.ptr[i] != ' '; i++) {
        if ((uint8_t)line.ptr[i] >= 0x7f || (line.ptr[i] < ' ' && line.ptr[i] != '\r'))
            return PROTOCOL_OTHER;
    }
    if (line.len < text.len)
        return recognise_line(line);
    /* A lone CR may be the start of a stray line break. */
    if (!may_become(line, "\r") && !may_become_request_line(line))
        return PROTOCOL_OTHER;
    return bytes.len > longest_line ? PROTOCOL_HTTP1 : PROTOCOL_UNDECIDED;
}

/* What to do about them */

/* The guards again, since a reload may have come in between. */
static bool start_tunnel(struct client *client, struct target *target, unsigned options)
{
    struct failure failure;
    if (!captured_locate(client, target, false))
        return false;
    if (guard_client(client, client->authority, &failure) &&
        guard_target(client, NULL, target, &failure))
        tunnel_start(client, target_with_route(target, client), options);
    else
        reply_refuse(client, NULL, target_with_route(target, client), &failure);
    return true;
}

/*
 * A captured app that sends a whole URL is most likely talking to a proxy of its own, and is left
 * alone. But if the URL has the port that it dialled, a rule for that URL must not be passed by.
 */
static bool has_rule_for_url(const struct client *client)
{
    struct slice line = buf_slice(&client->input);
    slice_split(&line, ' ');
    struct url url;
    return !url_parse(&url, slice_split(&line, ' ')) && !url.https &&
           url.endpoint.port == client->authority->port &&
           config_match(client_config(client), &url.endpoint) != &client_config(client)->defaults;
}

/* HTTP/2 can't be given TLS on its way, so under `scheme: https` it is read, and so refused. */
static bool is_served_as_http(const struct client *client, const struct rule *rule,
                              enum protocol protocol)
{
    if (protocol == PROTOCOL_HTTP1_TO_PROXY)
        return !client->captured || has_rule_for_url(client);
    return protocol == PROTOCOL_HTTP1 || (!client->authority && protocol != PROTOCOL_TLS) ||
           (protocol == PROTOCOL_HTTP2 && rule->settings.scheme == SCHEME_HTTPS);
}

static bool has_turn(struct client *client)
{
    return stream_kit_admit(client_proxy(client)->io->streams, &client->task);
}

static bool refuse_loop(struct client *client, struct target *target)
{
    struct failure failure;
    failure_set(&failure, ERROR_PROXY_LOOP_DETECTED,
                "the parent proxy's own connections are captured (parent, capture.users)");
    reply_refuse(client, NULL, target_with_route(target, client), &failure);
    return true;
}

static bool decide(struct client *client, struct target *target, enum protocol protocol,
                   const struct client_hello *hello)
{
    bool ends_tls = protocol == PROTOCOL_TLS && intercept_suits(client, target, hello);
    if (ends_tls && !has_turn(client))
        return false;
    if (!ends_tls && protocol == PROTOCOL_TLS && captured_has_looped(client, target, hello))
        return refuse_loop(client, target);
    if (!ends_tls && !is_served_as_http(client, target->rule, protocol)) {
        if (!client->tunnel)
            return start_tunnel(client, target, 0);
        tunnel_release(client->tunnel);
        return true;
    }
    if (client->tunnel)
        tunnel_discard(client->tunnel);
    if (ends_tls)
        intercept_start(client, target);
    else
        client->state = CLIENT_READING; /* the head's time is already running */
    return true;
}

static bool endure_silence(struct client *client, struct target *target)
{
    uint16_t port = target->asked.port;
    bool is_web = port == default_port(false) || port == default_port(true);
    duration_t patience = client_limits(client)->client_head_timeout;
    duration_t delay = MIN(is_web ? GREETING_DELAY_ON_WEB_PORTS : GREETING_DELAY, patience / 2);
    if (client->authority && !client->tried_upstream && buf_len(&client->input) == 0 &&
        task_due(&client->task, client->since + delay)) {
        client->tried_upstream = true;
        /* A captured app has yet to give its name, which may be allowed where its address is not.
         */
        if (client->captured && is_web && !guard_target(client, NULL, target, &(struct failure){0}))
            return true;
        return start_tunnel(client, target, TUNNEL_HELD);
    }
    /* An app that was promised a tunnel has a tunnel's time. */
    if (client->tunnel && (!target->rule->settings.intercept || tunnel_is_open(client->tunnel)))
        return false;
    if (!task_due(&client->task, client->since + patience))
        return false;
    if (client->authority || buf_len(&client->input) == 0)
        client_finish(client, client->authority ? END_RESET : END_CLOSE);
    else
        client->state = CLIENT_READING;
    return true;
}

static bool read_more(struct client *client, struct target *target)
{
    if (target->rule->settings.intercept && stream_may_have_input(&client->stream) &&
        !has_turn(client))
        return false;
    ssize_t len = buf_len(&client->input) > 0 ? client_read_more(client, FIRST_READ)
                                              : client_read(client, FIRST_READ);
    if (len == IO_AGAIN)
        return endure_silence(client, target);
    int fd = client->stream.fd;
    /* An app that half-closes without a word may still await the upstream's. */
    if (len == IO_EOF && buf_len(&client->input) == 0 && client->authority &&
        (client->tunnel || !(peer_is_gone(fd) || local_peer_has_closed(fd))))
        return decide(client, target, PROTOCOL_OTHER, NULL);
    if (len <= 0)
        client_enter(client, CLIENT_DONE);
    return true;
}

/* From here on a captured connection goes by its SNI. What was dialled for its address is void. */
static void adopt_name(struct client *client, struct endpoint name)
{
    if (client->tunnel)
        tunnel_discard(client->tunnel);
    name.port = client->authority->port;
    *client->authority = name;
}

bool sniff_step(struct client *client)
{
    assert(client->state == CLIENT_SNIFFING);
    if (client->tunnel && tunnel_step(client->tunnel))
        return true;
    if (client->tunnel && tunnel_owes_answer(client->tunnel))
        return false;

    struct client_hello hello;
    enum protocol protocol =
        recognise(buf_slice(&client->input), client_limits(client)->max_header_size, &hello);
    if (client->captured && hello.server.host[0])
        adopt_name(client, hello.server);
    struct target target;
    target_of_endpoint(&target, client, client_destination(client));
    bool moved = !client_flush(client)            ? endure_silence(client, &target)
                 : protocol == PROTOCOL_UNDECIDED ? read_more(client, &target)
                                                  : decide(client, &target, protocol, &hello);
    target_release(&target);
    return moved;
}

void sniff_after_connect(struct client *client, struct target *target)
{
    client->authority = xmalloc(sizeof(*client->authority));
    *client->authority = target->asked;
    client_enter(client, CLIENT_SNIFFING);
    /* This is nearly sure to be a tunnel, and an answer that waits can say why a dial failed. */
    client->tried_upstream =
        !target->rule->settings.intercept && target->asked.port == default_port(true);
    if (client->tried_upstream)
        tunnel_start(client, target_with_route(target, client),
                     TUNNEL_HELD | TUNNEL_ANSWERS_CONNECT);
    else
        reply_write_established(client);
}
