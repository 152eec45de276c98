/* What all the sockets of one loop share, whichever side they face. */
#pragma once

#include "base/log.h"
#include "net/address.h"
#include "net/closer.h"
#include "net/pipe.h"

struct io {
    struct loop *loop;
    struct log *log;
    struct state *state; /* see state/section.h */
    struct tls_runtime *tls;
    struct pipe_store pipes;
    struct closer closer;

    /* Where keepwarm itself listens, so that it never dials there. The listeners keep it. */
    union address *own_addresses;
    size_t own_address_count;
    /* By the last word of `keepwarm capture`. The daemon may then reach what an app may not. */
    bool firewall_tells_users_apart;
};

void io_init(struct io *, struct loop *, struct log *);
/* Close every stream first. */
void io_destroy(struct io *);

/* Closes descriptors that nothing is using. False if there were none. */
bool io_shed_descriptors(struct io *);
