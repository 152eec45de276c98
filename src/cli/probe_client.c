#include "cli/probe_client.h"

#include <errno.h>
#include <openssl/ssl.h>

#include "http/parser.h"
#include "http/writer.h"
#include "net/happy_eyeballs.h"
#include "net/tls_failure.h"
#include "tls/client.h"

#define LONGEST_ANSWER (10 * SECOND)
#define READ_SIZE (16 * KIB)

static void return_to_caller(struct task *task)
{
    loop_stop(task->loop);
}

/* Sleeps until something happens. False once the deadline has passed. */
static bool await(struct probe_client *client, mono_t deadline)
{
    if (clock_now() >= deadline)
        return false;
    task_wake_at(&client->task, deadline);
    loop_run(&client->loop);
    return true;
}

bool probe_client_init(struct probe_client *client, const struct probe_target *target,
                       struct problem *problem)
{
    *client = (struct probe_client){.target = target, .stream.fd = -1};
    if (!loop_init(&client->loop))
        return fail(problem, "cannot start the event loop: %s", strerror(errno));
    log_init(&client->log, &client->loop);
    client->log.level = LEVEL_ERROR;
    task_init(&client->task, &client->loop, return_to_caller);
    client->parent = parent_new(&target->rule->settings);
    client->runtime = tls_runtime_new(&client->loop);
    client->resolver = resolver_new(&client->loop, &client->log, &target->config->dns, problem);
    if (!client->resolver)
        probe_client_destroy(client);
    return client->resolver != NULL;
}

static void disconnect(struct probe_client *client)
{
    stream_close(&client->stream);
    buf_clear(&client->input);
}

void probe_client_destroy(struct probe_client *client)
{
    disconnect(client);
    if (client->resolver)
        resolver_free(client->resolver);
    tls_runtime_free(client->runtime);
    parent_free(client->parent);
    task_cancel(&client->task);
    log_destroy(&client->log);
    loop_destroy(&client->loop);
}

/* Adds the addresses of one place that the rule dials. */
static void resolve(struct probe_client *client, const struct endpoint *endpoint, mono_t deadline,
                    struct address_list *addresses, struct failure *failure)
{
    struct host_watch dns;
    host_watch_endpoint(&dns, client->resolver, endpoint, &client->task);
    while (host_lookup(&dns, failure) == LOOKUP_WAITING && await(client, deadline))
        continue;

    struct address_list found;
    host_dial_order(dns.host, &found);
    for (size_t i = 0; i < found.count && addresses->count < MAX_HOST_ADDRESSES; i++) {
        address_set_port(&found.addresses[i], endpoint->port);
        addresses->addresses[addresses->count++] = found.addresses[i];
    }
    host_watch_stop(&dns);
}

static bool resolve_all(struct probe_client *client, mono_t deadline,
                        struct address_list *addresses, struct problem *problem)
{
    const struct probe_target *target = client->target;
    struct failure failure = {.cause = "no DNS answer in time (connect_timeout)"};
    addresses->count = 0;
    if (client->parent)
        resolve(client, &client->parent->proxy.endpoint, deadline, addresses, &failure);
    for (size_t i = 0; !client->parent && i < MAX(target->rule->connect_to_count, 1); i++) {
        const struct endpoint endpoint = rule_target(target->rule, i, &target->destination);
        resolve(client, &endpoint, deadline, addresses, &failure);
    }
    return addresses->count > 0 || fail(problem, "%s", failure.cause);
}

static bool open_tcp(struct probe_client *client, mono_t deadline, struct probe_dial *dial,
                     struct problem *problem)
{
    struct address_list addresses;
    mono_t began = client->loop.now = clock_now();
    if (!resolve_all(client, deadline, &addresses, problem))
        return false;
    mono_t resolved = clock_now();
    struct eyeballs eyeballs;
    eyeballs_start(&eyeballs, &addresses, &(union address){0}, &client->task);
    enum dial_result result;
    while ((result = eyeballs_step(&eyeballs, deadline, &client->stream)) == DIAL_WAITING)
        await(client, NEVER);
    eyeballs_stop(&eyeballs);

    struct failure failure = {.cause = "out of file descriptors"};
    for (size_t i = 0; i < eyeballs.started; i++)
        eyeballs_failure(&eyeballs, i, &failure);
    *dial = (struct probe_dial){.address = addresses.addresses[eyeballs.winner],
                                .dns = resolved - began,
                                .tcp = clock_now() - resolved};
    return result == DIAL_DONE || fail(problem, "%s", failure.cause);
}

/* Of several entries in connect_to, it asks for the first. */
static bool pass_parent(struct probe_client *client, mono_t deadline, struct probe_dial *dial,
                        struct problem *problem)
{
    const struct probe_target *target = client->target;
    const struct endpoint endpoint = rule_target(target->rule, 0, &target->destination);
    bool tunnels = !parent_takes_requests(target->rule, &target->destination);
    mono_t began = clock_now();
    struct parent_request request = {0};
    parent_request_start(&request, client->parent, tunnels ? &endpoint : NULL, &client->stream,
                         client->runtime);
    struct failure failure;
    enum parse_result result;
    do
        result = parent_request_step(&request, &client->stream,
                                     target->config->limits.max_header_size, &failure);
    while (result == PARSE_MORE && await(client, deadline));
    parent_request_clear(&request);
    dial->parent = clock_now() - began;
    return result == PARSE_DONE ||
           fail(problem, "%s",
                result == PARSE_MORE ? "the parent proxy took too long (connect_timeout)"
                                     : failure.cause);
}

static bool shake_hands(struct probe_client *client, mono_t deadline, struct probe_dial *dial,
                        struct problem *problem)
{
    const struct probe_target *target = client->target;
    const char *name = target->rule->settings.tls_server_name;
    mono_t began = clock_now();
    SSL *ssl = tls_client_new(target->tls, name ? name : target->destination.endpoint.host,
                              ALPN_HTTP1, NULL);
    stream_start_tls(&client->stream, client->runtime, ssl, SLICE(""));
    ssize_t result;
    do
        result = stream_handshake(&client->stream);
    while (result == IO_AGAIN && await(client, deadline));

    dial->tls = clock_now() - began;
    dial->tls_version = SSL_get_version(ssl);
    if (result == IO_AGAIN)
        return fail(problem, "the TLS handshake did not finish in time (connect_timeout)");
    if (result > 0)
        return true;
    struct failure failure;
    tls_explain_handshake(&client->stream, result, &failure);
    return fail(problem, "%s", failure.cause);
}

bool probe_connect(struct probe_client *client, struct probe_dial *dial, struct problem *problem)
{
    disconnect(client);
    mono_t deadline = clock_now() + client->target->rule->settings.connect_timeout;
    if (!open_tcp(client, deadline, dial, problem))
        return client->parent && fail(problem, "parent proxy: %s (parent)", problem->text);
    return (!client->parent || pass_parent(client, deadline, dial, problem)) &&
           (!client->target->destination.https || shake_hands(client, deadline, dial, problem));
}

static void write_head_request(struct buf *out, const struct probe_target *target)
{
    char text[ENDPOINT_TEXT_SIZE];
    bool to_parent = parent_takes_requests(target->rule, &target->destination);
    destination_authority(&target->destination, text);
    buf_printf(out, "HEAD %s%s%s%.*s HTTP/1.1\r\n", to_parent ? "http://" : "",
               to_parent ? text : "", slice_starts_nocase(target->path, SLICE("/")) ? "" : "/",
               SLICE_ARGS(target->path));
    write_field(out, SLICE("Host"), slice_of(text));
    if (to_parent && target->rule->settings.parent->authorization)
        write_field(out, SLICE("Proxy-Authorization"),
                    slice_of(target->rule->settings.parent->authorization));
    write_field(out, SLICE("User-Agent"), SLICE("keepwarm-probe/" KEEPWARM_VERSION));
    write_field(out, SLICE("Accept"), SLICE("*/*"));
    buf_append(out, SLICE("\r\n"));
}

static ssize_t send_request(struct probe_client *client, mono_t deadline)
{
    struct buf request = {0};
    write_head_request(&request, client->target);
    ssize_t result;
    do
        result = stream_flush(&client->stream, &request);
    while (result == IO_AGAIN && await(client, deadline));
    buf_clear(&request);
    return result;
}

static ssize_t receive(struct probe_client *client, mono_t deadline)
{
    ssize_t result = IO_AGAIN;
    if (clock_now() >= deadline)
        return result;
    do
        result = stream_fill(&client->stream, &client->input, READ_SIZE);
    while (result == IO_AGAIN && await(client, deadline));
    return result;
}

/* Takes heads off the input, up to the first that is not an interim one. */
static enum parse_result take_final_head(struct probe_client *client, struct probe_reply *reply,
                                         struct failure *failure)
{
    do {
        struct head head;
        struct head_input input = {buf_slice(&client->input),
                                   client->target->config->limits.max_header_size, &(uint32_t){0}};
        enum parse_result result = response_parse(&head, input, true, failure);
        if (result != PARSE_DONE)
            return result;
        if (head.status == 407 &&
            parent_takes_requests(client->target->rule, &client->target->destination)) {
            fail_as_refused_by_parent(failure, &head);
            return PARSE_FAILED;
        }
        *reply = (struct probe_reply){.status = head.status,
                                      .http10 = head.http10,
                                      .keep_alive = head.keep_alive,
                                      .hint = head_keep_alive_hint(&head)};
        buf_consume(&client->input, head.text.len);
    } while (reply->status < 200);
    return PARSE_DONE;
}

static enum probe_outcome explain_no_answer(struct probe_client *client, ssize_t io,
                                            struct problem *problem)
{
    if (io == IO_ERROR)
        fail(problem, "the connection failed before the answer: %s%s",
             stream_error(&client->stream), tls_helpful_setting(&client->stream));
    else
        fail(problem, io == IO_EOF ? "the origin hung up before it answered" : "no answer in time");
    return io == IO_AGAIN ? PROBE_SILENCE : PROBE_HUNG_UP;
}

enum probe_outcome probe_ask(struct probe_client *client, struct probe_reply *reply,
                             struct problem *problem)
{
    mono_t began = clock_now();
    mono_t deadline = began + MIN(client->target->rule->settings.response_timeout, LONGEST_ANSWER);
    struct failure failure;
    enum parse_result parsed = PARSE_MORE;
    ssize_t io = send_request(client, deadline);
    while (io > 0 && parsed == PARSE_MORE && (io = receive(client, deadline)) > 0)
        parsed = take_final_head(client, reply, &failure);

    if (parsed == PARSE_MORE)
        return explain_no_answer(client, io, problem);
    if (parsed == PARSE_FAILED) {
        bool refused = failure.type == ERROR_PROXY_CONFIGURATION_ERROR;
        fail(problem, "%s%s", refused ? "" : "the answer is not valid HTTP: ", failure.cause);
        return PROBE_GARBLED;
    }
    reply->took = clock_now() - began;
    return PROBE_ANSWERED;
}

bool probe_stays_idle(struct probe_client *client, mono_t until)
{
    return receive(client, until) == IO_AGAIN;
}
