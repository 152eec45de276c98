/* The last step of `add`: does an app's TLS handshake reach keepwarm, and does it trust that? */
#pragma once

#include "cli/add/site.h"

struct handshake {
    const struct site *site;
    struct endpoint host; /* with a port */
    uid_t user;
    bool is_captured;    /* it connects to the host; otherwise it asks the proxy */
    const char *ca_file; /* of the CA that must have signed */
};

/* The upstream gets no request. The problem says what happened instead, and the cure. */
bool handshake_check(const struct handshake *, struct problem *);
