/*
 * The routing rule and the route that send marked packets to loopback. They outlive this process,
 * because open connections need them.
 */
#pragma once

#include <stdint.h>
#include <sys/socket.h>

#include "base/platform.h"
#include "base/problem.h"

/* One bit, which WireGuard, Tailscale, kube-proxy and Istio leave alone. */
#define CAPTURE_MARK 0x10000000U

/*
 * Adds what is missing, and moves the rule ahead of those that were added since, such as a VPN's.
 * It changes nothing if all is in place.
 */
bool routing_install(sa_family_t, struct problem *);
/* Succeeds too if nothing was there. */
bool routing_remove(sa_family_t, struct problem *);

struct routing_rule {
    bool is_ours;
    uint32_t priority;
    uint32_t mark, mask;             /* the mask is 0 if it takes any mark */
    struct fib_rule_uid_range users; /* all of them, if it names none */
};

/* Visits the host's rules in the kernel's order. False sets errno. */
typedef void routing_visitor(const struct routing_rule *, void *context);
bool routing_each_rule(sa_family_t, routing_visitor *, void *context);
