#include "proxy/intercept.h"

#include <stdio.h>

#include "proxy/rejections.h"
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

static void refuse(struct client *client, struct target *target, const struct problem *problem)
{
    struct failure failure;
    failure_set(&failure, ERROR_PROXY_CONFIGURATION_ERROR, "cannot intercept: %.200s (ca)",
                problem->text);
    rejections_add(client, target, true);
    reply_refuse(client, NULL, target_with_route(target, client), &failure);
}

void intercept_start(struct client *client, struct target *target)
{
    assert(client->state == CLIENT_SNIFFING && buf_len(&client->output) == 0);
    /* By the time that it has rejected the certificate, the kernel no longer knows. */
    peer_identify(&client->peer);
    struct problem problem;
    struct tls_acceptor *acceptor =
        ca_accept(client_config(client)->ca, target->asked.host, &problem);
    if (!acceptor) {
        refuse(client, target, &problem);
        return;
    }
    stream_accept_tls(&client->stream, client_proxy(client)->io->streams, acceptor,
                      buf_slice(&client->input));
    buf_clear(&client->input);
    client_enter(client, CLIENT_STARTING_TLS);
}

static void log_departure(struct client *client, const struct target *target, const char *what,
                          const char *cause, bool settled)
{
    struct peer_description who;
    client_describe(client, &who);
    const char *outcome = !settled ? ""
                          : may_fall_back(target->rule)
                              ? ". Its calls there are now tunnelled"
                              : ". No tunnel can stand in (tls.cert_file)";
    log_warn(client_proxy(client)->io->log, "client %s of user %s %s for %s: %s%s (intercept)",
             address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}),
             who.user[0] ? who.user : "unknown", what, target->asked.host, cause, outcome);
}

/* On rejecting a certificate some send an alert, some hang up, and GnuTLS shakes hands first. */
void intercept_note_departure(struct client *client, ssize_t how)
{
    const struct stream *stream = &client->stream;
    bool alerted = how == IO_ERROR && stream_error_type(stream) == ERROR_TLS_ALERT_RECEIVED;
    if (!alerted && task_now(&client->task) - client->since > LONGEST_REJECTION)
        return;
    OSSL_HANDSHAKE_STATE reached = SSL_get_state(stream_ssl(stream));
    bool saw_certificate = reached != TLS_ST_BEFORE && reached != TLS_ST_SR_CLNT_HELLO;
    const char *cause = how == IO_EOF ? "it hung up" : stream_error(stream);
    /* It left while its hello waited for us, which says nothing about interception. */
    if (reached == TLS_ST_BEFORE && (how == IO_EOF || stream->error))
        return;

    struct target target;
    target_of_endpoint(&target, client, client_destination(client));
    bool settled = rejections_add(client, &target, alerted && saw_certificate);
    if (settled && saw_certificate)
        target_with_route(&target, client)->route->counters.rejected_certificates++;
    char advice[256];
    (void)snprintf(advice, sizeof(advice),
                   "%.120s; it must trust the CA, by `keepwarm ca trust` or `keepwarm exec`",
                   cause);
    if (saw_certificate)
        log_departure(client, &target,
                      settled ? "rejected the certificate" : "probably rejected the certificate",
                      advice, settled);
    else
        log_departure(client, &target, "did not start TLS", cause, settled);
    target_release(&target);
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
        intercept_note_departure(client, result);
    /* Its request may be waiting, behind Nagle's algorithm, for its Finished to be acknowledged. */
    if (result > 0)
        stream_acknowledge(&client->stream);
    client_enter(client, result > 0 ? CLIENT_READING : CLIENT_DONE);
    return true;
}
