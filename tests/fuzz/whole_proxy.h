/* The whole proxy in this process, for the targets that speak to it over sockets. */
#pragma once

#include "fuzz.h"
#include "proxy/proxy.h"

struct whole_proxy {
    struct loop loop;
    struct log log;
    struct io io;
    struct upstreams *upstreams;
    struct proxy *proxy;
};

/* The caller adds a listener, and runs the loop. */
void whole_proxy_init(struct whole_proxy *, struct config *);
/* Requires that every buffer has been given back. */
void whole_proxy_destroy(struct whole_proxy *);

/* With a reset, or a long run would use up the ports. */
void abort_socket(int fd);
