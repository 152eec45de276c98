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

/* The kernel's smoothed measure, or 0. */
duration_t tcp_round_trip(int fd);
/* Bytes that the kernel has taken, and the peer has not acknowledged. */
uint32_t tcp_unacknowledged(int fd);
unsigned tcp_accept_queue_length(int listener);

/* Chooses the congestion control for a socket that listens at this address, or will dial it. */
void tcp_suit_path(int fd, const union address *);

/* Whether the peer has reset the connection or, on a unix socket, closed it. */
bool peer_is_gone(int fd);

/* After the FIN of a peer on this host: whether it closed its socket, not just shut it down. */
bool local_peer_has_closed(int fd);

/* Whether the socket is connected to this host, at an address that one of `listeners` covers. */
bool peer_is_among(int fd, const union address *listeners, size_t count);
