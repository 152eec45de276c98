#include "peer/peer.h"

#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/platform.h"
#include "peer/socket_table.h"

#define TIME_WAIT_SECONDS 60

/* Linux 6.13 has these, and older headers do not. */
struct process_info {
    uint64_t mask, cgroup, rest[6];
};
#define GET_PROCESS_INFO _IOWR(0xFF, 11, struct process_info)
#define PROCESS_INFO_CGROUP (1U << 2)

static bool remote_address(int fd, union address *address)
{
    *address = (union address){0};
    bool known = getpeername(fd, &address->any, &(socklen_t){sizeof(*address)}) == 0;
    address_unmap(address);
    return known;
}

bool peer_dialled(int fd, union address *address)
{
    *address = (union address){0};
    bool known = getsockname(fd, &address->any, &(socklen_t){sizeof(*address)}) == 0;
    address_unmap(address);
    return known;
}

/* Not through /proc, where the service's unit hides other users' processes. */
static uint64_t cgroup_of_unix_peer(int fd)
{
    int process;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &process, &(socklen_t){sizeof(process)}) != 0)
        return 0;
    struct process_info info = {.mask = PROCESS_INFO_CGROUP};
    bool known = ioctl(process, GET_PROCESS_INFO, &info) == 0 && info.mask & PROCESS_INFO_CGROUP;
    close(process);
    return known ? info.cgroup : 0;
}

static void identify_unix(struct peer *peer, int fd)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return;
    peer->uid = credentials.uid;
    peer->cgroup = cgroup_of_unix_peer(fd);
}

static void identify_tcp(struct peer *peer, int fd, int table, const union address *address)
{
    union address dialled;
    struct socket_entry entry;
    if (!peer_dialled(fd, &dialled) || !socket_table_find(table, address, &dialled, &entry) ||
        !entry.held)
        return;
    peer->uid = entry.uid;
    peer->cgroup = entry.cgroup;
}

uid_t peer_identify(struct peer *peer, int fd, int table)
{
    if (peer->identified)
        return peer->uid;
    peer->identified = true;
    peer->uid = UNKNOWN_USER;
    union address address;
    if (!remote_address(fd, &address))
        return UNKNOWN_USER;
    if (address.any.sa_family == AF_UNIX)
        identify_unix(peer, fd);
    else
        identify_tcp(peer, fd, table, &address);
    return peer->uid;
}

uid_t peer_user(int fd)
{
    int table = socket_table_open();
    uid_t user = peer_identify(&(struct peer){0}, fd, table);
    close(table);
    return user;
}

/* A closed socket whose FIN is acknowledged counts down from tcp_fin_timeout. */
static duration_t time_since_close(int fd, const struct socket_entry *closed)
{
    int seconds = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_LINGER2, &seconds, &(socklen_t){sizeof(seconds)});
    if (closed->wait_left == NEVER || seconds > TIME_WAIT_SECONDS)
        return NEVER;
    return seconds * SECOND - closed->wait_left;
}

enum peer_socket local_peer_socket(int fd, duration_t *closed_for)
{
    union address peer, dialled;
    struct socket_entry entry;
    if (!remote_address(fd, &peer) || peer.any.sa_family == AF_UNIX || !peer_dialled(fd, &dialled))
        return PEER_SOCKET_UNKNOWN;
    int table = socket_table_open();
    bool found = socket_table_find(table, &peer, &dialled, &entry);
    close(table);
    if (!found)
        return PEER_SOCKET_UNKNOWN;
    if (entry.held)
        return PEER_SOCKET_OPEN;
    *closed_for = time_since_close(fd, &entry);
    return PEER_SOCKET_CLOSED;
}
