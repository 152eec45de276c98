/*
 * The sockets that the daemon listens on, for the proxy and the admin endpoint. A change has two
 * steps: a plan does all that can fail, unseen by clients, and applying it can't fail.
 */
#pragma once

#include "admin/admin.h"
#include "daemon/inherited.h"

struct listener;

struct listener_set {
    struct listener *items;
    size_t count;
};

struct listeners {
    struct proxy *proxy;
    struct admin *admin;
    struct log *log;
    struct inherited inherited;
    struct listener_set open;
    struct socket_access access; /* that the open socket files have */
    const char *control_path;
};

void listeners_init(struct listeners *, const struct admin_host *, struct admin *);
/* Closes whatever is still open. */
void listeners_destroy(struct listeners *);

/* If it succeeds, listeners_apply() must follow, with the same config. */
bool listeners_plan(struct listeners *, const struct config *, struct listener_set *plan,
                    struct problem *);
void listeners_apply(struct listeners *, const struct config *, struct listener_set *plan);

/* A further admin socket, for this user alone, that no plan touches. Keeps `path`. */
bool listeners_open_control(struct listeners *, const char *path, struct problem *);

/* For shutdown: closes all but the admin endpoint's. */
void listeners_stop_accepting(struct listeners *);
