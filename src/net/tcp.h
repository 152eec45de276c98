/* What the kernel can do for a connected socket, and tell about it. */
#pragma once

#include "base/units.h"
#include "net/address.h"

/* Probes a peer that has been silent for `idle`. NEVER does nothing. */
void tcp_keep_alive(int fd, duration_t idle);

/*
 * Gives up on unacknowledged data when those probes would have; NEVER lifts that. The kernel
 * counts a peer that merely doesn't read as well, so lift it for a large upload.
 */
void tcp_bound_retransmission(int fd, duration_t keep_alive_idle);

/* Whether TCP_INFO has every field that is read here. Linux 3.10's has; use none that is newer. */
bool tcp_info_is_whole(void);

/* The kernel's smoothed measure, or 0. */
duration_t tcp_round_trip(int fd);
/* Whether the kernel has had to send anything again, since the socket's first packet. */
bool tcp_has_retransmitted(int fd);
/* Whether it is doing so now, because an acknowledgement is overdue. */
bool tcp_is_retransmitting(int fd);
union address tcp_local_address(int fd);
/* Bytes that the kernel has taken, and the peer has not acknowledged. */
uint32_t tcp_unacknowledged(int fd);
unsigned tcp_accept_queue_length(int listener);

/* Chooses the congestion control for a socket that listens at this address, or will dial it. */
void tcp_suit_path(int fd, const union address *);

/* All 0 for a unix socket. A FIN counts as an acknowledgement, and a reset as nothing. */
struct tcp_times {
    duration_t since_data, since_ack; /* that came from the peer */
};
struct tcp_times tcp_times(int fd);

enum peer_state {
    PEER_OPEN,
    PEER_FINISHED, /* it will send no more; it may have closed, or only shut down */
    PEER_GONE,     /* it has reset the connection or, on a unix socket, closed it */
};
enum peer_state peer_state(int fd);

static inline bool peer_is_gone(int fd)
{
    return peer_state(fd) == PEER_GONE;
}

/* Only until a read or write has taken the error. */
bool peer_has_reset(int fd);

/* Whether the socket is connected to this host, at an address that one of `listeners` covers. */
bool peer_is_among(int fd, uint16_t peer_port, const union address *listeners, size_t count);
