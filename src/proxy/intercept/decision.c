#include "proxy/intercept/decision.h"

#include <stdio.h>

#include "proxy/capture/captured.h"
#include "proxy/capture/relay_loop.h"
#include "proxy/guard.h"
#include "proxy/intercept/interceptor.h"
#include "proxy/intercept/seniority.h"

/* OpenSSL keeps several copies of a hello, which no budget counts. Real ones are far shorter. */
#define LONGEST_SERVED_HELLO (16 * KIB)

/* The hello */

static bool names_another_host(const struct client *client, const struct target *target,
                               const struct client_hello *hello)
{
    const char *name = hello->server.host;
    bool names_our_port = !client->authority && strcmp(name, "localhost") == 0;
    return *name && !names_our_port && strcmp(name, target->asked.host) != 0;
}

/* Unless both ends offer HTTP/2. False if the app offers nothing that is served. */
static bool choose_protocol(const struct client_hello *hello, struct tls_terms *terms)
{
    terms->protocol = hello->offers_http11 ? "http/1.1" : hello->offers_http10 ? "http/1.0" : NULL;
    return terms->protocol || !hello->has_alpn;
}

static bool choose_terms(const struct client *client, const struct client_hello *hello,
                         struct tls_terms *terms)
{
    static const struct tls_terms best_first[] = {{0}, {.old = true}, {.old = true, .rsa = true}};
    for (size_t i = 0; i < COUNT_OF(best_first); i++) {
        *terms = best_first[i];
        if ((!terms->old || client_is_local(client)) &&
            ca_can_serve(client_config(client)->ca, hello, terms))
            return true;
    }
    return false;
}

static enum tunnel_reason judge_hello(const struct client *client, const struct target *target,
                                      const struct client_hello *hello, struct tls_terms *terms)
{
    const struct ca *ca = client_config(client)->ca;
    if (!target->rule->settings.intercept)
        return TUNNEL_INTERCEPT_OFF;
    if (!hello || buf_len(&client->input) > LONGEST_SERVED_HELLO)
        return TUNNEL_UNSUPPORTED_TLS;
    if (names_another_host(client, target, hello))
        return TUNNEL_OTHER_HOST;
    if (!choose_terms(client, hello, terms))
        return TUNNEL_UNSUPPORTED_TLS;
    if (!choose_protocol(hello, terms))
        return TUNNEL_NO_HTTP1;
    if (!ca_is_verifiable_by(ca, hello))
        return TUNNEL_UNVERIFIABLE_CA;
    return ca_check_host(ca, target->asked.host, &(struct problem){""}) ? NO_TUNNEL
                                                                        : TUNNEL_NO_CERTIFICATE;
}

/* The app */

static void name_user(struct client *client, char user[ADDRESS_TEXT_SIZE])
{
    union address host = client->address;
    *user = '\0';
    /* By the time that it has rejected the certificate, the kernel no longer knows. */
    if (client_user(client) != UNKNOWN_USER) {
        (void)snprintf(user, ADDRESS_TEXT_SIZE, "%u", client->peer.uid);
    } else if (host.any.sa_family != AF_UNIX) {
        address_set_port(&host, 0);
        address_format(&host, user);
    }
}

static void candidate_begin(struct client *client, const struct target *target,
                            const struct client_hello *hello)
{
    char user[ADDRESS_TEXT_SIZE];
    name_user(client, user);
    client->candidate = xcalloc(1, sizeof(*client->candidate));
    trial_begin(&client->candidate->trial, client_proxy(client)->interceptor->trials,
                &(struct app_identity){user, hello->shape, &target->asked},
                ca_root_fingerprint(client_config(client)->ca), &client->task);
}

void candidate_end(struct client *client)
{
    if (!client->candidate)
        return;
    preconnect_free(client->candidate->preconnect);
    trial_end(&client->candidate->trial);
    free(client->candidate);
    client->candidate = NULL;
}

/* The upstream */

/* To tunnel, or with NO_TUNNEL to serve. */
static struct decision decided(enum tunnel_reason reason)
{
    return (struct decision){.action = reason == NO_TUNNEL ? DECISION_SERVE : DECISION_TUNNEL,
                             .reason = reason};
}

/* This also starts the request's dial, which then runs beside the app's handshake with us. */
static struct decision judge_route(struct client *client, const struct preconnect_plan *plan,
                                   bool insists)
{
    struct candidate *candidate = client->candidate;
    struct vetting *vetting = client_proxy(client)->interceptor->vetting;
    enum tunnel_reason reason = insists ? NO_TUNNEL : vetting_objection(vetting, plan);
    if (reason != NO_TUNNEL)
        return decided(reason);
    bool waits = !insists && vetting_needs_handshake(vetting, plan);
    /* If our dial comes back as a hello, each would start the next, with no request to end that. */
    bool may_dial = !relay_loop_is_possible(client, plan->route->rule);
    bool awaits_offer =
        may_dial && plan->app_uses_http2 && route_http2_offer(plan->route) == OFFER_UNKNOWN;
    if (!candidate->preconnect &&
        (waits || awaits_offer || (may_dial && preconnect_is_useful(plan))))
        candidate->preconnect = preconnect_start(plan, waits, &client->task);
    if ((waits || awaits_offer) && !candidate->preconnect->is_over)
        return (struct decision){.action = DECISION_WAIT};
    return decided(waits ? vetting_judge_failure(plan->route, &candidate->preconnect->failure)
                         : NO_TUNNEL);
}

/* Changes the terms to HTTP/2 if the upstream offers that too. */
static struct decision judge_upstream(struct client *client, struct target *target,
                                      bool offers_http2, struct tls_terms *terms)
{
    if (!captured_locate(client, target))
        return (struct decision){.action = DECISION_WAIT};
    /* Nothing is dialled for a client that is to be refused. Its request can be told why. */
    if (!guard_tunnel(client, target, &(struct failure){0}))
        return decided(NO_TUNNEL);
    struct route *route = target_acquire_route(target, client);
    enum http2_offer offer = offers_http2 ? route_http2_offer(route) : OFFER_NONE;
    if (offer == OFFER_HTTP2)
        terms->protocol = "h2";
    const struct preconnect_plan plan = {.route = route,
                                         .app_uses_http2 = offer != OFFER_NONE,
                                         .pair = target->pair,
                                         .public_only = target->public_only};
    struct decision decision =
        judge_route(client, &plan, rule_insists_on_interception(target->rule));
    route_release(plan.route);
    return decision;
}

/* The decision */

struct decision intercept_decide(struct client *client, struct target *target,
                                 const struct client_hello *hello)
{
    assert(client->state == CLIENT_SNIFFING);
    const struct decision wait = {.action = DECISION_WAIT};
    struct interceptor *interceptor = client_proxy(client)->interceptor;
    struct tls_terms terms;
    enum tunnel_reason reason = judge_hello(client, target, hello, &terms);
    if (reason != NO_TUNNEL)
        return decided(reason);

    if (!client->candidate)
        candidate_begin(client, target, hello);
    struct trial *trial = &client->candidate->trial;
    bool insists = rule_insists_on_interception(target->rule);
    if (!insists && trial_verdict(trial) != NO_TUNNEL)
        return decided(trial_verdict(trial));
    if (!insists && ca_is_unknown_to(client_config(client)->ca, client->peer.uid, hello))
        return decided(TUNNEL_NEEDS_RESTART);

    bool has_key = !terms.rsa || interceptor_await_rsa_key(interceptor, &client->task);
    /* HTTP/2 forbids old TLS. */
    struct decision upstream =
        judge_upstream(client, target, hello->offers_h2 && !terms.old, &terms);
    if (upstream.action != DECISION_SERVE)
        return upstream;
    if (!has_key)
        return wait;
    if (terms.rsa && !interceptor->rsa_key)
        return decided(TUNNEL_UNSUPPORTED_TLS);

    if (!insists && seniority_defer(client, &terms))
        return wait;
    enum trial_turn turn = insists ? TURN_GO : trial_await_turn(trial);
    if (turn != TURN_GO)
        return turn == TURN_WAIT ? wait : decided(TUNNEL_TRIAL_PENDING);
    return (struct decision){.action = DECISION_SERVE, .terms = terms};
}
