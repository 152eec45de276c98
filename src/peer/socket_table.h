/* Questions to the kernel about this host's TCP sockets, whoever holds them. */
#pragma once

#include <linux/tcp.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/units.h"
#include "net/address.h"

struct socket_entry {
    union address local, remote; /* never IPv4-mapped */
    bool listening;
    bool held; /* by a process. Once it is closed, the kernel gives root as its user */
    uid_t uid;
    duration_t wait_left; /* until the kernel forgets a closed one; NEVER if it is not waiting */
    uint64_t cgroup;      /* 0 if the kernel does not say */
    struct tcp_info info;
};

/* The descriptor that the rest take, for the caller to close. With -1 they find nothing. */
int socket_table_open(void);

/* The connection between exactly these two addresses. */
bool socket_table_find(int table, const union address *local, const union address *remote,
                       struct socket_entry *);

/* The listener that would take a connection from this host to a loopback address. */
bool socket_table_find_listener(int table, const union address *, struct socket_entry *);

/* Visits every connection to `remote`, which costs a scan. False if it may have missed some. */
typedef void socket_visitor(const struct socket_entry *, void *context);
bool socket_table_each(int table, const union address *remote, socket_visitor *, void *context);
