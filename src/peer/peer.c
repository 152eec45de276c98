#include "peer/peer.h"

#include <linux/netfilter_ipv4.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "peer/socket_table.h"

#define STATE_ESTABLISHED 1
#define TIME_WAIT_SECONDS 60
/* The kernel keeps a socket's times in ticks of up to 10 ms. */
#define CLOCK_SLACK_MS 10

/* Linux 6.13 has these, and older headers do not. */
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
struct process_info {
    uint64_t mask, cgroup, rest[6];
};
#define GET_PROCESS_INFO _IOWR(0xFF, 11, struct process_info)
#define PROCESS_INFO_CGROUP (1U << 2)

static bool local_address(int fd, union address *address)
{
    *address = (union address){0};
    bool known = getsockname(fd, &address->any, &(socklen_t){sizeof(*address)}) == 0;
    address_unmap(address);
    return known;
}

static bool remote_address(int fd, union address *address)
{
    *address = (union address){0};
    bool known = getpeername(fd, &address->any, &(socklen_t){sizeof(*address)}) == 0;
    address_unmap(address);
    return known;
}

bool peer_original_destination(int fd, union address *original)
{
    union address local;
    if (!local_address(fd, &local))
        return false;
    /* The option has the same number for both families. */
    int level = local.any.sa_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
    *original = (union address){0};
    return getsockopt(fd, level, SO_ORIGINAL_DST, original, &(socklen_t){sizeof(*original)}) == 0 &&
           !address_equal(original, &local);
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

static void identify_unix(struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    if (getsockopt(peer->fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
        return;
    peer->uid = credentials.uid;
    peer->cgroup = cgroup_of_unix_peer(peer->fd);
}

static void take_owner(struct peer *peer, const struct socket_entry *entry)
{
    peer->uid = entry->held ? entry->uid : UNKNOWN_USER;
    peer->cgroup = entry->held ? entry->cgroup : 0;
}

static void identify_direct(struct peer *peer, const union address *address)
{
    union address local;
    struct socket_entry entry;
    if (local_address(peer->fd, &local) && socket_table_find(peer->table, address, &local, &entry))
        take_owner(peer, &entry);
}

/*
 * Two connections from one port to different hosts collide once both are redirected, and the kernel
 * then gives one of them another port. So the port that we see may belong to no socket, or to a
 * stranger's. The peer's socket is recognised by its traffic, which mirrors ours.
 */

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

/* Always true of the peer's socket, if `ours` was taken later. A SYN and a FIN count as bytes. */
static bool counts_fit(const struct tcp_info *theirs, const struct tcp_info *ours)
{
    return theirs->tcpi_bytes_received <= ours->tcpi_bytes_sent &&
           theirs->tcpi_bytes_acked <= ours->tcpi_bytes_received + 1;
}

/* Nearly always true of it: on one host, data arrives at the moment that it is sent. */
static bool times_fit(const struct tcp_info *theirs, const struct tcp_info *ours)
{
    return ours->tcpi_last_data_sent - theirs->tcpi_last_data_recv + CLOCK_SLACK_MS <=
           2 * CLOCK_SLACK_MS;
}

struct search {
    struct peer *peer;
    const union address *address;
    uint64_t received; /* by us, before the search */
    unsigned found;
};

/* The peer's socket is among those that fit. The answer is what they all have in common. */
static void consider(const struct socket_entry *entry, void *context)
{
    struct search *search = context;
    struct peer *peer = search->peer;
    if (!address_same_ip(&entry->local, search->address) ||
        entry->info.tcpi_bytes_sent < search->received)
        return;
    struct tcp_info ours = info_of(peer->fd);
    if (!counts_fit(&entry->info, &ours))
        return;
    if (search->found++ == 0)
        take_owner(peer, entry);
    if (!entry->held || entry->uid != peer->uid)
        peer->uid = UNKNOWN_USER;
    if (entry->cgroup != peer->cgroup || peer->uid == UNKNOWN_USER)
        peer->cgroup = 0;
}

static void identify_captured(struct peer *peer, const union address *address)
{
    union address original;
    struct socket_entry entry;
    if (!peer_original_destination(peer->fd, &original))
        return;
    bool found = socket_table_find(peer->table, address, &original, &entry);
    struct tcp_info ours = info_of(peer->fd);
    if (found && counts_fit(&entry.info, &ours) && times_fit(&entry.info, &ours)) {
        take_owner(peer, &entry);
        return;
    }
    /* A peer that has closed is not in the table, and a stranger could be taken for it. */
    struct search search = {peer, address, ours.tcpi_bytes_received, 0};
    if (ours.tcpi_state != STATE_ESTABLISHED ||
        !socket_table_each(peer->table, &original, consider, &search) ||
        info_of(peer->fd).tcpi_state != STATE_ESTABLISHED)
        take_owner(peer, &(struct socket_entry){.held = false});
}

uid_t peer_identify(struct peer *peer)
{
    if (peer->identified)
        return peer->uid;
    peer->identified = true;
    peer->uid = UNKNOWN_USER;
    union address address;
    if (!remote_address(peer->fd, &address))
        return UNKNOWN_USER;
    if (address.any.sa_family == AF_UNIX)
        identify_unix(peer);
    else if (peer->captured)
        identify_captured(peer, &address);
    else
        identify_direct(peer, &address);
    return peer->uid;
}

uid_t peer_user(int fd)
{
    struct peer peer = {.fd = fd, .table = socket_table_open()};
    peer_identify(&peer);
    close(peer.table);
    return peer.uid;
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
    if (!remote_address(fd, &peer) || peer.any.sa_family == AF_UNIX ||
        !(peer_original_destination(fd, &dialled) || local_address(fd, &dialled)))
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
