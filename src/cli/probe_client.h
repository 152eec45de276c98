/* The probe's connection to an origin: the daemon's own network code, driven one step at a time. */
#pragma once

#include "config/config.h"
#include "dns/resolver.h"
#include "http/message.h"
#include "upstream/parent.h"

struct probe_target {
    struct destination destination;
    struct slice path; /* with its query */
    const struct config *config;
    const struct rule *rule;
    struct tls_context *tls;
};

struct probe_client {
    const struct probe_target *target;
    struct loop loop;
    struct log log;
    struct task task;
    struct resolver *resolver;
    struct tls_runtime *runtime;
    struct parent *parent; /* or NULL */
    struct stream stream;
    struct buf input;
};

struct probe_dial {
    union address address;
    const char *tls_version; /* NULL without TLS */
    duration_t dns, tcp, parent, tls;
};

struct probe_reply {
    unsigned status;
    bool http10;
    bool keep_alive;
    struct keep_alive_hint hint;
    duration_t took;
};

enum probe_outcome {
    PROBE_ANSWERED,
    PROBE_HUNG_UP,
    PROBE_SILENCE,
    PROBE_GARBLED,
};

bool probe_client_init(struct probe_client *, const struct probe_target *, struct problem *);
void probe_client_destroy(struct probe_client *);

/* Opens a new connection, in place of any other. */
bool probe_connect(struct probe_client *, struct probe_dial *, struct problem *);

/* One HEAD request. Any outcome but an answer fills in the problem. */
enum probe_outcome probe_ask(struct probe_client *, struct probe_reply *, struct problem *);

/* Whether the connection stays open and quiet until then. Returns as soon as it doesn't. */
bool probe_stays_idle(struct probe_client *, mono_t until);
