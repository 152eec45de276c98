#include "proxy/intercept.h"

#include "proxy/reply.h"

void intercept_start(struct client *client, struct target *target)
{
    assert(client->state == CLIENT_SNIFFING && buf_len(&client->output) == 0);
    struct problem problem;
    SSL *ssl = ca_accept(client_config(client)->ca, target->asked.host, &problem);
    if (!ssl) {
        struct failure failure;
        failure_set(&failure, ERROR_PROXY_CONFIGURATION_ERROR, "cannot intercept: %.200s (ca)",
                    problem.text);
        reply_refuse(client, NULL, target_with_route(target, client), &failure);
        return;
    }
    /* An idle client needs no record buffers. */
    SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    stream_start_tls(&client->stream, client_proxy(client)->io->streams, ssl,
                     buf_slice(&client->input));
    buf_clear(&client->input);
    client_enter(client, CLIENT_STARTING_TLS);
}

/* On rejecting a certificate some send an alert, some hang up, and GnuTLS shakes hands first. */
void intercept_explain_departure(const struct client *client, ssize_t how)
{
    const struct stream *stream = &client->stream;
    struct log *log = client_proxy(client)->io->log;
    const char *who = address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0});
    const char *host = client_destination(client)->host;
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
    assert(client->state == CLIENT_STARTING_TLS);
    ssize_t result = client_note_input(client, stream_handshake(&client->stream));
    if (result == IO_AGAIN &&
        !task_due(&client->task, client->since + client_limits(client)->client_head_timeout))
        return false;
    if (result == IO_EOF || result == IO_ERROR)
        intercept_explain_departure(client, result);
    /* Its request may be waiting, behind Nagle's algorithm, for its Finished to be acknowledged. */
    if (result > 0)
        stream_acknowledge(&client->stream);
    client_enter(client, result > 0 ? CLIENT_READING : CLIENT_DONE);
    return true;
}
