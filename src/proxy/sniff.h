/*
 * Looks at the first bytes of a connection to one known destination, and then serves HTTP, ends
 * TLS or tunnels. Nothing of the app's is forwarded before that, however long it is silent.
 */
#pragma once

#include "proxy/target.h"

/* Whether a tunnel under this rule could carry something that the rule is to have a say in. */
static inline bool sniff_is_needed(const struct rule *rule)
{
    return rule->settings.intercept || rule->settings.scheme == SCHEME_HTTPS;
}

/* Answers the CONNECT, and puts the client in CLIENT_SNIFFING. Other doors only enter that. */
void sniff_after_connect(struct client *, const struct target *);

/* Decides where the client leads, and leaves the bytes in its input. False to wait. */
bool sniff_step(struct client *);
