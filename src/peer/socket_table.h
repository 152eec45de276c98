/* Questions to the kernel about this host's TCP sockets, whoever holds them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/units.h"
#include "net/address.h"

struct socket_entry {
    union address local, remote; /* never IPv4-mapped */
    bool listening;
    bool transparent; /* which only a privileged process can make it */
    bool held;        /* by a process. Once it is closed, the kernel gives root as its user */
    uid_t uid;
    duration_t wait_left; /* until the kernel forgets a closed one; NEVER if it is not waiting */
    uint64_t cgroup;      /* 0 if the kernel does not say */
};

enum socket_table_support {
    SOCKET_TABLE_MISSING,
    SOCKET_TABLE_WITHOUT_CGROUPS, /* seen only while something listens on IPv4 */
    SOCKET_TABLE_WHOLE,
};
enum socket_table_support socket_table_support(void);

/* The descriptor that the rest take, for the caller to close. With -1 they find nothing. */
int socket_table_open(void);

/* The connection between exactly these two addresses. */
bool socket_table_find(int table, const union address *local, const union address *remote,
                       struct socket_entry *);

/* The listener that would take a connection from this host to a loopback address. */
bool socket_table_find_listener(int table, const union address *, struct socket_entry *);
