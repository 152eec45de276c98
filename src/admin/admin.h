/* The admin endpoint: counters, metrics, findings, the dashboard, and the few things it can do. */
#pragma once

#include "proxy/proxy.h"

struct admin;

/* What the endpoint needs from the daemon that runs it. */
struct admin_host {
    struct upstreams *upstreams;
    struct proxy *proxy;
    /* All or nothing. admin_answer_reloads() follows, now or later; admin_listen() may too. */
    void (*begin_reload)(void *context);
    /* False if it is refused. Otherwise admin_upgrade_done() or _failed() follows, later. */
    bool (*begin_upgrade)(void *context, struct problem *);
    void *context;
};

struct admin *admin_new(const struct admin_host *);
void admin_free(struct admin *);

/* Serves on this non-blocking listening socket, which it owns, in place of any other; -1 is off. */
void admin_listen(struct admin *, int fd);

/* The same, on a second socket that no reload moves, for the service manager. */
void admin_listen_control(struct admin *, int fd);

/* Just before new settings apply, so that what came before is judged by the old ones. */
void admin_before_reload(struct admin *);
/* After each reload, whoever asked for it, and whether it was `applied` or refused. */
void admin_note_reload(struct admin *, bool applied);
/* Answers every request that waits for a reload. `refusal` is NULL if it was applied. */
void admin_answer_reloads(struct admin *, const char *refusal);

/* Each answers the request for the upgrade. Once it is done, every reply ends its connection. */
void admin_upgrade_done(struct admin *, pid_t successor);
void admin_upgrade_failed(struct admin *, const char *reason);

/* From now on /healthz answers 503 and a reload is refused. */
void admin_set_draining(struct admin *);
