/* IP socket addresses and networks. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/endpoint.h"

/* "[IPv6]:65535" and a NUL. */
#define ADDRESS_TEXT_SIZE (INET6_ADDRSTRLEN + 8)
#define NETWORK_TEXT_SIZE (ADDRESS_TEXT_SIZE + 4)

/* The family is AF_INET or AF_INET6; a peer on a unix socket has AF_UNIX and its process. */
union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct {
        sa_family_t family;
        pid_t pid;
    } local;
};

#define MAX_HOST_ADDRESSES 64

struct address_list {
    union address addresses[MAX_HOST_ADDRESSES];
    size_t count;
};

/* The IP addresses of a connection's two ends. Their ports don't count. */
struct address_pair {
    union address to, from;
};

struct network {
    union address base;
    unsigned prefix_bits;
};

/* False unless `ip` is a literal address, without brackets. */
bool address_parse(union address *, const char *ip, uint16_t port);

/*
 * The address that a setting gives, parsed from `text`. False for a name, and for a short form such
 * as 8080 or 10.0.0, which is more likely a mistake.
 */
bool address_of_setting(union address *, const struct endpoint *, const char *text);

/* Turns an IPv4-mapped IPv6 address into the IPv4 address that it stands for. */
void address_unmap(union address *);

socklen_t address_size(const union address *);
uint16_t address_port(const union address *);
void address_set_port(union address *, uint16_t port);

/* IP:PORT, or the IP alone if the port is 0, or "pid N". */
const char *address_format(const union address *, char text[ADDRESS_TEXT_SIZE]);

bool address_same_ip(const union address *, const union address *);
bool address_equal(const union address *, const union address *);

static inline bool address_pair_equal(const struct address_pair *a, const struct address_pair *b)
{
    return address_same_ip(&a->to, &b->to) && address_same_ip(&a->from, &b->from);
}

bool address_is_wildcard(const union address *);
bool address_is_loopback(const union address *);

/* Whether it means something only on this host or its link: loopback, wildcard or link-local. */
bool address_is_host_only(const union address *);

/* The same for a host, as far as can be told without a lookup. */
bool endpoint_is_host_only(const struct endpoint *);

/* ADDRESS or ADDRESS/BITS. */
bool network_parse(struct network *, const char *text);
/* Makes it the network of so many bits around it, with the other bits cleared. */
void network_shorten(struct network *, unsigned bits);
const char *network_format(const struct network *, char text[NETWORK_TEXT_SIZE]);
bool network_contains(const struct network *, const union address *);
