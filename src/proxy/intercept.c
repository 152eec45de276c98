#include "proxy/intercept.h"

#include "proxy/reply.h"

void intercept_start(struct client *client, const struct head *head, const struct target *target)
{
    struct problem problem;
    client->pending_tls =
        ca_accept(proxy_config(client_proxy(client))->ca, target->asked.host, &problem);
    if (!client->pending_tls) {
        struct failure failure;
        failure_set(&failure, ERROR_PROXY_CONFIGURATION_ERROR, "cannot intercept: %.200s (ca)",
                    problem.text);
        reply_refuse(client, head, target, &failure);
        return;
    }
    client->intercepted = xmalloc(sizeof(*client->intercepted));
    *client->intercepted = target->asked;
    reply_write_established(client);
    client_enter(client, CLIENT_STARTING_TLS);
}

/* On rejecting a certificate some send an alert, some hang up, and GnuTLS shakes hands first. */
void intercept_explain_departure(const struct client *client, ssize_t how)
{
    const struct stream *stream = &client->stream;
    struct log *log = client_proxy(client)->io->log;
    const char *who = address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0});
    const char *host = client->intercepted->host;
    const char *cause = how == IO_EOF ? "it hung up" : stream_error(stream);
    if (SSL_get_state(stream_ssl(stream)) == TLS_ST_BEFORE ||
        SSL_get_state(stream_ssl(stream)) == TLS_ST_SR_CLNT_HELLO)
        log_warn(log, "client %s did not start TLS for %s: %s (intercept)", who, host, cause);
    else
        log_warn(log,
                 "client %s %srejected the certificate for %s (%s); it must trust ca.cert_file, as "
                 "`keepwarm exec` arranges",
                 who, how == IO_EOF ? "probably " : "", host, cause);
}

bool intercept_step(struct client *client)
{
    if (client->pending_tls && client_flush(client)) {
        /* An idle client needs no record buffers. */
        SSL_set_mode(client->pending_tls, SSL_MODE_RELEASE_BUFFERS);
        stream_start_tls(&client->stream, client_proxy(client)->io->streams, client->pending_tls,
                         buf_slice(&client->input));
        client->pending_tls = NULL;
        buf_clear(&client->input);
    }
    ssize_t result = client->pending_tls ? IO_AGAIN : stream_handshake(&client->stream);
    if (result == IO_AGAIN &&
        !task_due(&client->task, client->since + client_limits(client)->client_head_timeout))
        return false;
    if (result == IO_EOF || result == IO_ERROR)
        intercept_explain_departure(client, result);
    /* Its request may be waiting, behind Nagle's algorithm, for its Finished to be acknowledged. */
    if (result > 0)
        stream_acknowledge(&client->stream);
    SSL_free(client->pending_tls);
    client_enter(client, result > 0 ? CLIENT_READING : CLIENT_DONE);
    return true;
}
