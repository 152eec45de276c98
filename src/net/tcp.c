#include "net/tcp.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/memory.h"

#define KEEP_ALIVE_PROBES 3
#define LONGEST_KEEP_ALIVE 32767 /* the kernel's limit, in seconds */

static void set_tcp_option(int fd, int option, int value)
{
    setsockopt(fd, IPPROTO_TCP, option, &value, sizeof(value));
}

static int idle_seconds(duration_t idle)
{
    return (int)MIN((idle + SECOND - 1) / SECOND, LONGEST_KEEP_ALIVE);
}

static int probe_interval_seconds(duration_t idle)
{
    return MIN(MAX(idle_seconds(idle) / KEEP_ALIVE_PROBES, 1), 10);
}

void tcp_keep_alive(int fd, duration_t idle)
{
    if (idle == NEVER)
        return;
    set_tcp_option(fd, TCP_KEEPIDLE, idle_seconds(idle));
    set_tcp_option(fd, TCP_KEEPINTVL, probe_interval_seconds(idle));
    set_tcp_option(fd, TCP_KEEPCNT, KEEP_ALIVE_PROBES);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

void tcp_bound_retransmission(int fd, duration_t keep_alive_idle)
{
    int seconds =
        idle_seconds(keep_alive_idle) + KEEP_ALIVE_PROBES * probe_interval_seconds(keep_alive_idle);
    set_tcp_option(fd, TCP_USER_TIMEOUT, keep_alive_idle == NEVER ? 0 : seconds * 1000);
}

void tcp_suit_path(int fd, const union address *address)
{
    /* Loopback has no congestion to control, and BBR's pacing costs CPU. */
    if (address_is_loopback(address))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

bool tcp_info_is_whole(void)
{
    struct tcp_info info;
    socklen_t size = sizeof(info);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool told = getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
    close(fd);
    return told && size > offsetof(struct tcp_info, tcpi_total_retrans);
}

duration_t tcp_round_trip(int fd)
{
    return info_of(fd).tcpi_rtt;
}

bool tcp_has_retransmitted(int fd)
{
    return info_of(fd).tcpi_total_retrans > 0;
}

bool tcp_is_retransmitting(int fd)
{
    struct tcp_info info = info_of(fd);
    return info.tcpi_retransmits > 0 || info.tcpi_retrans > 0;
}

union address tcp_local_address(int fd)
{
    union address local = {0};
    getsockname(fd, &local.any, &(socklen_t){sizeof(local)});
    return local;
}

uint32_t tcp_unacknowledged(int fd)
{
    int bytes = 0;
    ioctl(fd, SIOCOUTQ, &bytes);
    return (uint32_t)bytes;
}

unsigned tcp_accept_queue_length(int listener)
{
    return info_of(listener).tcpi_unacked;
}

struct tcp_times tcp_times(int fd)
{
    struct tcp_info info = info_of(fd);
    return (struct tcp_times){info.tcpi_last_data_recv * MILLISECOND,
                              info.tcpi_last_ack_recv * MILLISECOND};
}

/* A hang-up in both directions, or an error, is reported without being asked for. */
static int hang_ups(int fd)
{
    struct pollfd query = {.fd = fd, .events = POLLRDHUP};
    return poll(&query, 1, 0) > 0 ? query.revents : 0;
}

enum peer_state peer_state(int fd)
{
    int events = hang_ups(fd);
    return events & ~POLLRDHUP ? PEER_GONE : events ? PEER_FINISHED : PEER_OPEN;
}

bool peer_has_reset(int fd)
{
    return hang_ups(fd) & POLLERR;
}

static bool both_ends(int fd, union address *local, union address *peer)
{
    *local = *peer = (union address){0};
    if (getsockname(fd, &local->any, &(socklen_t){sizeof(*local)}) != 0 ||
        getpeername(fd, &peer->any, &(socklen_t){sizeof(*peer)}) != 0 ||
        peer->any.sa_family == AF_UNIX)
        return false;
    address_unmap(local);
    address_unmap(peer);
    return true;
}

static void copy_ip(uint32_t into[4], const union address *address)
{
    if (address->any.sa_family == AF_INET)
        into[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(into, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
}

/* Sends one netlink message, and reads the first `size` bytes of the reply. */
static bool ask_kernel(const struct nlmsghdr *query, void *reply, size_t size)
{
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (kernel < 0)
        return false;
    bool answered = send(kernel, query, query->nlmsg_len, 0) > 0 &&
                    recv(kernel, reply, size, 0) == (ssize_t)size;
    close(kernel);
    return answered;
}

/* The routing table knows every address of this host, whole ranges included. */
static bool is_routed_to_this_host(const union address *address)
{
    size_t size = address->any.sa_family == AF_INET ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr destination;
        uint32_t ip[4];
    } query = {
        .header = {.nlmsg_len = (uint32_t)(sizeof(query) - sizeof(query.ip) + size),
                   .nlmsg_type = RTM_GETROUTE,
                   .nlmsg_flags = NLM_F_REQUEST},
        .route = {.rtm_family = (uint8_t)address->any.sa_family,
                  .rtm_dst_len = (uint8_t)(size * 8)},
        .destination = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = RTA_DST},
    };
    copy_ip(query.ip, address);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
    } reply;
    return ask_kernel(&query.header, &reply, sizeof(reply)) &&
           reply.header.nlmsg_type == RTM_NEWROUTE && reply.route.rtm_type == RTN_LOCAL;
}

static bool covers(const union address *listener, const union address *local,
                   const union address *peer)
{
    if (!address_is_wildcard(listener))
        return address_same_ip(listener, peer);
    return listener->any.sa_family == peer->any.sa_family &&
           (address_is_loopback(peer) || address_same_ip(peer, local) ||
            is_routed_to_this_host(peer));
}

bool peer_is_among(int fd, uint16_t peer_port, const union address *listeners, size_t count)
{
    union address local, peer;
    for (size_t i = 0; i < count; i++) {
        if (address_port(&listeners[i]) == peer_port && both_ends(fd, &local, &peer) &&
            covers(&listeners[i], &local, &peer))
            return true;
    }
    return false;
}
