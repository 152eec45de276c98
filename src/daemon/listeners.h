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
    struct io *io;
    struct inherited inherited;
    struct listener_set open;
    struct socket_access access; /* that the open socket files have */
    const char *control_path;    /* NULL if there is no control socket */
    int control_fd;
    bool owns_control_file;
};

/* Takes the sockets of the handover, but serves none until a plan is applied. */
void listeners_init(struct listeners *, const struct admin_host *, struct admin *,
                    const struct handover *);
/* Closes whatever is still open. */
void listeners_destroy(struct listeners *);

/* If it succeeds, listeners_apply() with the same config must follow, or listeners_abandon(). */
bool listeners_plan(struct listeners *, const struct config *, struct listener_set *plan,
                    struct problem *);
void listeners_apply(struct listeners *, const struct config *, struct listener_set *plan);
void listeners_abandon(struct listener_set *plan);

/* A further admin socket, for this user alone, that no plan touches. Keeps `path`. */
bool listeners_open_control(struct listeners *, const char *path, struct problem *);

/* Adds every socket to a handover. They stay open here. */
void listeners_offer(const struct listeners *, struct handover *);
/* Closes them all, and leaves their files and waiting clients to the process that took them. */
void listeners_hand_over(struct listeners *);
/*
 * After that, keeps this process from dialling where the new one listens. The new one trusts our
 * user, and can't tell which of that user's connections a client asked for.
 */
void listeners_avoid(struct listeners *, const struct config *);

/* For shutdown: closes all but the admin endpoint's. */
void listeners_stop_accepting(struct listeners *);
