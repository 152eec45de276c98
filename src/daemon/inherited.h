/* The listening sockets that systemd passed in. They stay open until an exit or an upgrade. */
#pragma once

#include "base/log.h"
#include "daemon/handover.h"

struct inherited_socket {
    struct listen_address address;
    int fd;
    struct event *refusal; /* pending while the configuration doesn't list it */
};

/* Zeroed is empty. */
struct inherited {
    struct inherited_socket *sockets;
    size_t count;
    struct log *log;
};

void inherited_collect(struct inherited *, const struct handover *, struct loop *, struct log *);
/* Closes them, and leaves it empty. */
void inherited_destroy(struct inherited *);

/* The socket at this address, or NULL. */
struct inherited_socket *inherited_find(const struct inherited *, const struct listen_address *);
/* A socket on the same TCP port, or NULL. */
const struct inherited_socket *inherited_rival(const struct inherited *,
                                               const struct listen_address *);

/* A socket that is not in use hangs up on its clients, who would otherwise wait for ever. */
void inherited_set_in_use(struct inherited *, struct inherited_socket *, bool in_use);
