/* Who is at the other end of an accepted connection. The kernel is asked, never the client. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/units.h"
#include "net/address.h"

#define UNKNOWN_USER ((uid_t)-1)

/* Zeroed is not yet identified. */
struct peer {
    uid_t uid;
    bool identified;
    uint64_t cgroup; /* its id, or 0 if unknown */
};

/*
 * Fills in `uid` and `cgroup` on the first call, and returns `uid`. The user is unknown for a peer
 * on another host, and for one that has already closed its TCP socket. `table` is from
 * socket_table_open().
 */
uid_t peer_identify(struct peer *, int fd, int table);

/* The same for a caller that has only the socket. */
uid_t peer_user(int fd);

/* The address that the peer connected to. Capture does not change it. */
bool peer_dialled(int fd, union address *);

enum peer_socket {
    PEER_SOCKET_UNKNOWN, /* it is not on this host, or the kernel has forgotten it */
    PEER_SOCKET_OPEN,
    PEER_SOCKET_CLOSED,
};
/* Looks at the peer's own socket. `closed_for` is NEVER unless the kernel can tell. */
enum peer_socket local_peer_socket(int fd, duration_t *closed_for);

static inline bool local_peer_has_closed(int fd)
{
    return local_peer_socket(fd, &(duration_t){0}) == PEER_SOCKET_CLOSED;
}
