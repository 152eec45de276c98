#include "proxy/sniff.h"

#include "net/tcp.h"
#include "proxy/capture/captured.h"
#include "proxy/capture/relay_loop.h"
#include "proxy/guard.h"
#include "proxy/intercept/intercept.h"
#include "proxy/protocol.h"
#include "proxy/reply.h"
#include "proxy/tunnel.h"
#include "upstream/preconnect.h"

#define FIRST_READ (16 * KIB)
/* An app that speaks first has done so by then. A silent one may be waiting for a greeting. */
#define GREETING_DELAY (300 * MILLISECOND)
/* There the server almost never speaks first, so a slow app should not cost a wasted dial. */
#define GREETING_DELAY_ON_WEB_PORTS (2 * SECOND)

/* Starts a held tunnel, or refuses the client. False to wait. */
static bool dial(struct client *client, struct target *target)
{
    struct failure failure;
    if (!captured_locate(client, target))
        return false;
    /* The guards again, since a reload may have come in between. */
    if (guard_tunnel(client, target, &failure))
        tunnel_start(client, target, false);
    else
        reply_refuse(client, NULL, target, &failure);
    return true;
}

static bool is_timeout(const struct failure *failure)
{
    return failure->type == ERROR_CONNECTION_TIMEOUT || failure->type == ERROR_DNS_TIMEOUT;
}

static bool choose_tunnel(struct client *client, struct target *target, uint64_t hello_random,
                          enum tunnel_reason reason)
{
    struct failure failure;
    if (!relay_loop_check(client, target, hello_random, &failure))
        return false;
    /* The tunnel's dial would be the very same, and `connect_timeout` is spent. */
    if (reason == TUNNEL_UPSTREAM_UNREACHABLE && !client->tunnel &&
        is_timeout(&client->candidate->preconnect->failure))
        failure = client->candidate->preconnect->failure;
    if (failure.type)
        reply_refuse(client, NULL, target, &failure);
    else if (!client->tunnel && !dial(client, target))
        return false;
    else if (client->tunnel)
        tunnel_release_for(client->tunnel, reason);
    candidate_end(client);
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

/* What can't be given TLS on its way is read too under `scheme: https`, and so refused. */
static bool is_served_as_http(const struct client *client, const struct rule *rule,
                              enum protocol protocol)
{
    if (!client->authority)
        return true;
    if (rule->settings.scheme == SCHEME_HTTPS)
        return protocol_is_plain_http(protocol);
    return protocol == PROTOCOL_HTTP1 ||
           (protocol == PROTOCOL_HTTP1_TO_PROXY && (!client->captured || has_rule_for_url(client)));
}

static bool take_turn(struct client *client)
{
    return tls_runtime_admit(client_proxy(client)->io->tls, &client->task);
}

static bool await_decision(struct client *client)
{
    stream_watch(&client->stream);
    if (peer_state(client->stream.fd) == PEER_OPEN)
        return false;
    client_enter(client, CLIENT_DONE);
    return true;
}

/* `hello` is NULL if it is unreadable. */
static bool serve_tls(struct client *client, struct target *target,
                      const struct client_hello *hello)
{
    struct decision decision = intercept_decide(client, target, hello);
    if (decision.action == DECISION_WAIT)
        return await_decision(client);
    if (decision.action == DECISION_TUNNEL)
        return choose_tunnel(client, target, hello ? hello->random : 0, decision.reason);
    if (!take_turn(client))
        return false;
    tunnel_discard(client->tunnel);
    intercept_start(client, target, &decision.terms);
    return true;
}

static bool serve_plain(struct client *client, struct target *target, enum protocol protocol)
{
    if (client->captured && client->captured->is_malformed)
        return choose_tunnel(client, target, 0, TUNNEL_MALFORMED_REQUEST);
    if (!is_served_as_http(client, target->rule, protocol))
        return choose_tunnel(client, target, 0, tunnel_usual_reason(target->rule));
    tunnel_discard(client->tunnel);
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
        /* A captured app may yet give a name that is allowed where its address is not. */
        if (client->captured && is_web && !guard_tunnel(client, target, &(struct failure){0}))
            return true;
        return dial(client, target);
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
        !take_turn(client))
        return false;
    ssize_t len = client_read(client, FIRST_READ, buf_len(&client->input) > 0);
    if (len == IO_AGAIN)
        return endure_silence(client, target);
    /* An app that half-closes without a word may still await the upstream's. */
    if (len == IO_EOF && buf_len(&client->input) == 0 && client->authority &&
        (client->tunnel || !client_has_closed(client)))
        return choose_tunnel(client, target, 0, tunnel_usual_reason(target->rule));
    if (len <= 0)
        client_enter(client, CLIENT_DONE);
    return true;
}

/* As with a request's head: clients that stall in a long one must not take all the memory. */
static bool read_more_of_hello(struct client *client, struct target *target)
{
    if (buf_len(&client->input) <= SMALL_SHARE || !budget_is_tight(client_budget(client)))
        return read_more(client, target);
    struct failure failure;
    failure_set(&failure, ERROR_CONNECTION_LIMIT_REACHED,
                "too little memory is left to wait for a long TLS hello (limits.max_buffered)");
    tunnel_discard(client->tunnel);
    reply_refuse(client, NULL, NULL, &failure);
    buf_clear(&client->input);
    return true;
}

bool sniff_step(struct client *client)
{
    assert(client->state == CLIENT_SNIFFING);
    if (client->tunnel && tunnel_step(client->tunnel))
        return true;
    if (client->tunnel && tunnel_owes_answer(client->tunnel))
        return false;

    enum protocol protocol = protocol_of(buf_slice(&client->input));
    struct client_hello hello;
    enum hello_result read = protocol == PROTOCOL_TLS
                                 ? client_hello_read(buf_slice(&client->input), &hello)
                                 : HELLO_NOT_TLS;
    if (protocol == PROTOCOL_UNDECIDED &&
        buf_len(&client->input) > client_limits(client)->max_header_size)
        protocol = PROTOCOL_HTTP1;
    /* From here on a captured connection goes by its SNI, so a tunnel for its address is void. */
    if (client->captured && read == HELLO_DONE && hello.server.host[0]) {
        tunnel_discard(client->tunnel);
        hello.server.port = client->authority->port;
        *client->authority = hello.server;
    }
    struct target target;
    target_of_connection(&target, client, NULL);
    if (!client_flush(client))
        return endure_silence(client, &target);
    if (read == HELLO_MORE)
        return read_more_of_hello(client, &target);
    if (protocol == PROTOCOL_UNDECIDED)
        return read_more(client, &target);
    return protocol == PROTOCOL_TLS ? serve_tls(client, &target, read == HELLO_DONE ? &hello : NULL)
                                    : serve_plain(client, &target, protocol);
}

void sniff_after_connect(struct client *client, const struct target *target)
{
    assert(client->state == CLIENT_READING && !client->authority);
    client->authority = xmalloc(sizeof(*client->authority));
    *client->authority = target->asked;
    client_enter(client, CLIENT_SNIFFING);
    /* This is nearly sure to be a tunnel, and an answer that waits can say why a dial failed. */
    client->tried_upstream =
        !target->rule->settings.intercept && target->asked.port == default_port(true);
    if (client->tried_upstream)
        tunnel_start(client, target, true);
    else
        reply_write_established(client);
}
