#include "proxy/intercept/intercept.h"

#include <openssl/ssl.h>

#include "http/parser.h"
#include "net/tcp.h"
#include "proxy/intercept/interceptor.h"
#include "proxy/protocol.h"

void intercept_start(struct client *client, const struct target *target,
                     const struct tls_terms *terms)
{
    assert(client->state == CLIENT_SNIFFING && client->candidate && buf_len(&client->output) == 0);
    /* It gave up while its hello waited for us, which says nothing about the certificate. */
    if (peer_state(client->stream.fd) != PEER_OPEN) {
        client_enter(client, CLIENT_DONE);
        return;
    }
    const struct proxy *proxy = client_proxy(client);
    EVP_PKEY *rsa_key = terms->rsa ? proxy->interceptor->rsa_key : NULL;
    stream_accept_tls(&client->stream, proxy->io->tls,
                      ca_accept(client_config(client)->ca, target->asked.host, terms, rsa_key),
                      buf_slice(&client->input));
    buf_clear(&client->input);
    client->chose_http2 = terms->protocol && strcmp(terms->protocol, "h2") == 0;
    trial_note_shown(&client->candidate->trial);
    client_enter(client, CLIENT_STARTING_TLS);
}

static bool is_certificate_rejection(enum tunnel_reason reason)
{
    return reason == TUNNEL_CERTIFICATE_REJECTED || reason == TUNNEL_UNEXPLAINED_CLOSES;
}

static void report(struct client *client, const struct target *target, enum tunnel_reason reason,
                   const char *cause)
{
    bool is_rejection = is_certificate_rejection(reason);
    struct route *route = target_acquire_route(target, client);
    route->counters.rejected_certificates += is_rejection;
    route_release(route);
    struct peer_description who;
    client_describe(client, &who);
    log_warn(
        client_proxy(client)->io->log, "client %s of user %s %s for %s: %.120s%s. %s (intercept)",
        address_format(&client->address, (char[ADDRESS_TEXT_SIZE]){0}),
        who.user[0] ? who.user : "unknown",
        is_rejection ? "rejected the certificate" : "cannot be intercepted", target->asked.host,
        cause,
        is_rejection ? "; it must trust the CA, by `keepwarm ca trust` or `keepwarm exec`" : "",
        rule_insists_on_interception(target->rule) ? "Its rule allows no tunnel"
                                                   : "Its calls there are now tunnelled");
}

static void judge(struct client *client, enum trial_outcome outcome, const char *cause)
{
    struct target target;
    target_of_connection(&target, client, NULL);
    enum tunnel_reason reason =
        trial_judge(&client->candidate->trial, outcome, !rule_insists_on_interception(target.rule));
    if (reason != NO_TUNNEL)
        report(client, &target, reason, cause);
}

/* On rejecting a certificate some send an alert, some hang up, and GnuTLS shakes hands first. */
static void judge_departure(struct client *client, ssize_t how)
{
    const struct stream *stream = &client->stream;
    OSSL_HANDSHAKE_STATE reached = SSL_get_state(stream_ssl(stream));
    const char *cause = how == IO_EOF ? "it hung up" : stream_error(stream);
    bool has_left = how == IO_EOF || stream_error_type(stream) == ERROR_CONNECTION_TERMINATED;
    if (reached == TLS_ST_BEFORE || reached == TLS_ST_SR_CLNT_HELLO ||
        reached == TLS_ST_SW_SRVR_HELLO) {
        if (!has_left)
            judge(client, TRIAL_NO_AGREEMENT, cause);
    } else if (!has_left) {
        bool alerted = stream_error_type(stream) == ERROR_TLS_ALERT_RECEIVED;
        judge(client, alerted ? TRIAL_ALERT : TRIAL_CLOSED, cause);
    } else {
        bool is_unread = reached != TLS_ST_OK && (how == IO_ERROR || peer_has_reset(stream->fd));
        judge(client, is_unread ? TRIAL_CLOSED_UNREAD : TRIAL_CLOSED, cause);
    }
}

/* The upstream may take such a request, and a captured app has not chosen our stricter reading. */
static bool is_captured_and_malformed(const struct client *client)
{
    struct head head;
    struct head_input input = {buf_slice(&client->input), client_limits(client)->max_header_size,
                               &(uint32_t){0}};
    return client->captured && !client->chose_http2 &&
           request_parse(&head, input, &(struct failure){0}) == PARSE_FAILED;
}

void intercept_end_trial(struct client *client, ssize_t result)
{
    assert(client->candidate && result != IO_AGAIN);
    enum protocol protocol = protocol_of(buf_slice(&client->input));
    bool is_as_agreed = protocol == PROTOCOL_UNDECIDED ||
                        (protocol_is_plain_http(protocol) &&
                         (protocol == PROTOCOL_OTHER_HTTP) == client->chose_http2);
    if (result <= 0)
        judge_departure(client, result);
    else if (!is_as_agreed)
        judge(client, TRIAL_OTHER_PROTOCOL,
              client->chose_http2 ? "what it speaks inside TLS is not HTTP/2"
                                  : "what it speaks inside TLS is not HTTP/1");
    else if (is_captured_and_malformed(client))
        judge(client, TRIAL_MALFORMED_REQUEST, "its request inside TLS is not valid HTTP/1");
    else
        judge(client, TRIAL_REQUEST, NULL);
    candidate_end(client);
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
    if (result > 0)
        trial_note_established(&client->candidate->trial);
    /* Its request may be waiting, behind Nagle's algorithm, for its Finished to be acknowledged. */
    if (result > 0 && !stream_may_have_input(&client->stream))
        stream_acknowledge(&client->stream);
    client_enter(client, result > 0 ? CLIENT_READING : CLIENT_DONE);
    return true;
}

/* What a response's WWW-Authenticate offers. */
struct challenges {
    bool login;     /* NTLM or Negotiate */
    bool continues; /* with a token, so a login is under way on this connection */
    bool other;
};

static struct challenges read_challenges(const struct head *response)
{
    struct challenges offered = {0};
    for (const struct field *field = response->fields;
         field < response->fields + response->field_count; field++) {
        if (!slice_equal_nocase(field->name, SLICE("WWW-Authenticate")))
            continue;
        for (struct slice item, list = field->value; list_next(&list, &item);) {
            struct slice scheme = slice_split(&item, ' ');
            bool is_login = slice_equal_nocase(scheme, SLICE("NTLM")) ||
                            slice_equal_nocase(scheme, SLICE("Negotiate"));
            offered.login |= is_login;
            offered.continues |= is_login && item.len > 0;
            offered.other |= !is_login;
        }
    }
    return offered;
}

bool intercept_review_call(const struct client *client, const struct call *call,
                           const struct head *response)
{
    const struct route *route = call->plan.route;
    bool may_challenge = response && (response->status == 401 || call->logs_in);
    if (!client->stream.tls || !(may_challenge || call->was_asked_for_certificate) ||
        rule_insists_on_interception(route->rule))
        return false;
    struct vetting *vetting = client_proxy(client)->interceptor->vetting;
    if (call->was_asked_for_certificate) {
        vetting_add_lasting(vetting, route, TUNNEL_CLIENT_CERTIFICATE);
        return true;
    }
    /* The upstream must offer it, or any app could end the pooling of all. */
    struct challenges offered = read_challenges(response);
    if (!offered.login || (offered.other && !call->logs_in))
        return false;
    vetting_add_lasting(vetting, route, TUNNEL_LOGIN);
    return response->status == 401 && !offered.continues;
}
