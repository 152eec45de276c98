#include "proxy/intercept/intercept.h"

#include "net/tcp.h"
#include "proxy/intercept/rejections.h"
#include "proxy/protocol.h"
#include "proxy/reply.h"

/* An app that holds a connection for longer has accepted it, and may just not have needed it. */
#define LONGEST_REJECTION (5 * SECOND)

/* A tunnel would reach the upstream without the rule's client certificate. */
static bool may_fall_back(const struct rule *rule)
{
    return !rule->settings.tls.cert_file;
}

bool intercept_suits(struct client *client, const struct target *target,
                     const struct client_hello *hello)
{
    return target->rule->settings.intercept &&
           (!may_fall_back(target->rule) ||
            (hello->offers_http1 && !rejections_are_settled(client, target)));
}

static void refuse(struct client *client, const struct target *target,
                   const struct problem *problem)
{
    struct failure failure;
    failure_set(&failure, ERROR_PROXY_CONFIGURATION_ERROR, "cannot intercept: %.200s (ca)",
                problem->text);
    rejections_add(client, target, true);
    reply_refuse(client, NULL, target, &failure);
}

void intercept_start(struct client *client, const struct target *target)
{
    assert(client->state == CLIENT_SNIFFING && buf_len(&client->output) == 0);
    /* It gave up while its hello waited for us, which says nothing about the certificate. */
    if (peer_state(client->stream.fd) != PEER_OPEN) {
        client_enter(client, CLIENT_DONE);
        return;
    }
    /* By the time that it has rejected the certificate, the kernel no longer knows. */
    peer_identify(&client->peer);
    struct problem problem;
    struct tls_acceptor *acceptor =
        ca_accept(client_config(client)->ca, target->asked.host, &problem);
    if (!acceptor) {
        refuse(client, target, &problem);
        return;
    }
    stream_accept_tls(&client->stream, client_proxy(client)->io->tls, acceptor,
                      buf_slice(&client->input));
    buf_clear(&client->input);
    client->on_trial = true;
    client_enter(client, CLIENT_STARTING_TLS);
}

static void log_failure(struct client *client, const struct target *target, const char *what,
                        const char *cause, const char *cure, bool settled)
{
    struct peer_description who;
    client_describe(client, &who);
    const char *outcome = !settled ? ""
                          : may_fall_back(target->rule)
                              ? ". Its calls there are now tunnelled"
                              : ". No tunnel can stand in (tls.cert_file)";
    log_warn(client_proxy(client)->io->log,
             "client %s of user %s %s for %s: %.120s%s%s (intercept)",
             address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}),
             who.user[0] ? who.user : "unknown", what, target->asked.host, cause, cure, outcome);
}

/* On rejecting a certificate some send an alert, some hang up, and GnuTLS shakes hands first. */
static void note_departure(struct client *client, const struct target *target, ssize_t how)
{
    const struct stream *stream = &client->stream;
    bool alerted = how == IO_ERROR && stream_error_type(stream) == ERROR_TLS_ALERT_RECEIVED;
    if (!alerted && task_now(&client->task) - client->since > LONGEST_REJECTION)
        return;
    OSSL_HANDSHAKE_STATE reached = SSL_get_state(stream_ssl(stream));
    /* It left while its hello waited for a thread. */
    if (reached == TLS_ST_BEFORE && (how == IO_EOF || stream->error))
        return;

    bool saw_certificate = reached != TLS_ST_BEFORE && reached != TLS_ST_SR_CLNT_HELLO;
    const char *cause = how == IO_EOF ? "it hung up" : stream_error(stream);
    bool settled = rejections_add(client, target, alerted && saw_certificate);
    if (!saw_certificate) {
        log_failure(client, target, "did not start TLS", cause, "", settled);
        return;
    }
    struct route *route = target_acquire_route(target, client);
    route->counters.rejected_certificates += settled;
    route_release(route);
    log_failure(client, target,
                settled ? "rejected the certificate" : "probably rejected the certificate", cause,
                "; it must trust the CA, by `keepwarm ca trust` or `keepwarm exec`", settled);
}

void intercept_end_trial(struct client *client, ssize_t result)
{
    assert(client->on_trial && result != IO_AGAIN);
    client->on_trial = false;
    struct target target;
    target_of_connection(&target, client, NULL);
    enum protocol protocol = protocol_of(buf_slice(&client->input));
    if (result <= 0)
        note_departure(client, &target, result);
    else if (protocol_is_plain_http(protocol) && protocol != PROTOCOL_OTHER_HTTP)
        rejections_end_run(client, &target);
    else
        log_failure(client, &target, "sent no request", "what it speaks inside TLS is not HTTP/1",
                    "", rejections_add(client, &target, false));
}

bool intercept_step(struct client *client)
{
    assert(client->state == CLIENT_STARTING_TLS);
    /* A request may come with the last bytes, long before a thread has finished with them. */
    if (client->awaits_input && client->stream.readable)
        client->last_input = client->task.loop->events_since;
    ssize_t result = stream_handshake(&client->stream);
    client->awaits_input = result == IO_AGAIN && !client->stream.readable;
    if (result == IO_AGAIN &&
        !task_due(&client->task, client->since + client_limits(client)->client_head_timeout))
        return false;
    if (result == IO_EOF || result == IO_ERROR)
        intercept_end_trial(client, result);
    /* Its request may be waiting, behind Nagle's algorithm, for its Finished to be acknowledged. */
    if (result > 0 && !stream_may_have_input(&client->stream))
        stream_acknowledge(&client->stream);
    client_enter(client, result > 0 ? CLIENT_READING : CLIENT_DONE);
    return true;
}
