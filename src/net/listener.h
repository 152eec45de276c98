/* Listening sockets, on TCP and in the file system. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "base/problem.h"
#include "net/address.h"

#define UNIX_PATH_SIZE sizeof(((struct sockaddr_un *)0)->sun_path)
#define LISTEN_TEXT_SIZE (UNIX_PATH_SIZE + sizeof("unix:"))

struct listen_address {
    union address ip;          /* the family is AF_UNIX for a path */
    char path[UNIX_PATH_SIZE]; /* empty for TCP */
};

#define NO_GROUP ((gid_t)-1)

/* Who may use a unix socket. */
struct socket_access {
    mode_t mode;
    gid_t group; /* NO_GROUP leaves the group as it is */
};

static inline bool listen_address_is_unix(const struct listen_address *address)
{
    return address->ip.any.sa_family == AF_UNIX;
}

/* HOST:PORT (an address, or localhost), [IPv6]:PORT, PORT (on loopback) or unix:PATH. */
bool listen_address_parse(struct listen_address *, const char *text, struct problem *);
bool listen_address_of_path(struct listen_address *, const char *path, struct problem *);
const char *listen_address_format(const struct listen_address *, char text[LISTEN_TEXT_SIZE]);
bool listen_address_equal(const struct listen_address *, const struct listen_address *);

/* Whether this host has the IP of a TCP address. */
bool listen_address_exists(const struct listen_address *);

/* A non-blocking listening socket, or -1. A stale socket file is replaced; a live one is not. */
int listener_open(const struct listen_address *, const struct socket_access *, struct problem *);

/* Gives errno as the reason that the address can't be listened on, and returns false. */
bool listener_failed(const struct listen_address *, struct problem *);

/* Whether two TCP addresses can't both be bound: one port, and a wildcard that covers the other. */
bool listen_address_overlaps(const struct listen_address *, const struct listen_address *);

/*
 * For a move between overlapping addresses with no gap. Lend the port of each old socket, open the
 * new one with listener_open_borrowed(), then take the loans back.
 */
void listener_lend_port(int fd, bool lend);
int listener_open_borrowed(const struct listen_address *, struct problem *);

bool listener_set_access(const char *path, const struct socket_access *, struct problem *);

/* Where `fd` listens. False if it is not a listening stream socket. */
bool listener_address(int fd, struct listen_address *);
