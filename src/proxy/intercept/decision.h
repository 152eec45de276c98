/*
 * Decides whether an app's TLS ends here, before it is shown any certificate. Whatever speaks
 * against that leads to a tunnel, in which the app is as well off as with no proxy.
 */
#pragma once

#include "proxy/intercept/trial.h"
#include "proxy/target.h"
#include "tls/hello.h"

/* A client has this from its first decision until its first request. */
struct candidate {
    struct trial trial;
    struct preconnect *preconnect; /* or NULL */
    mono_t deferred_at;            /* see seniority.h; or 0 */
};

struct decision {
    enum {
        DECISION_WAIT, /* the client is woken to ask again */
        DECISION_TUNNEL,
        DECISION_SERVE,
    } action;
    enum tunnel_reason reason; /* to tunnel */
    struct tls_terms terms;    /* to serve */
};

/* For a client whose input begins with TLS. `hello` is NULL if that is unreadable. */
struct decision intercept_decide(struct client *, struct target *,
                                 const struct client_hello *hello);

/* Frees the client's candidate, if it has one, and learns nothing from that. */
void candidate_end(struct client *);

/* Only the hello can then lead to a tunnel, which would lack the rule's client certificate. */
static inline bool rule_insists_on_interception(const struct rule *rule)
{
    return rule->settings.intercept == INTERCEPT_ALWAYS || rule->settings.tls.cert_file;
}
