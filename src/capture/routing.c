#include "capture/routing.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include "net/netlink.h"

#define ROUTING_TABLE 27511U
#define LOOPBACK_INTERFACE 1U
/* systemd-networkd deletes the rules and routes that it did not make, unless they have this. */
#define PROTOCOL RTPROT_KERNEL

static bool ask(const struct netlink_request *request, netlink_visitor *visit, void *context)
{
    int fd = netlink_open(NETLINK_ROUTE);
    if (fd < 0)
        return false;
    bool done = netlink_ask(fd, request, visit, context);
    int error = errno;
    close(fd);
    errno = error;
    return done;
}

static void add_number(struct netlink_request *request, uint16_t attribute, uint32_t number)
{
    netlink_add(request, attribute, &number, sizeof(number));
}

/* ip route add local default dev lo table ROUTING_TABLE */
static bool change_route(sa_family_t family, uint16_t type, uint16_t flags)
{
    struct rtmsg route = {.rtm_family = (uint8_t)family,
                          .rtm_protocol = PROTOCOL,
                          .rtm_scope = RT_SCOPE_HOST,
                          .rtm_type = RTN_LOCAL};
    struct netlink_request request;
    netlink_begin(&request, type, NLM_F_ACK | flags, &route, sizeof(route));
    add_number(&request, RTA_TABLE, ROUTING_TABLE);
    add_number(&request, RTA_OIF, LOOPBACK_INTERFACE);
    return ask(&request, NULL, NULL);
}

/* ip rule add iif lo fwmark CAPTURE_MARK/CAPTURE_MARK lookup ROUTING_TABLE */
static bool change_rule(sa_family_t family, uint16_t type, uint16_t flags, const uint32_t *priority)
{
    struct fib_rule_hdr rule = {.family = (uint8_t)family, .action = FR_ACT_TO_TBL};
    struct netlink_request request;
    netlink_begin(&request, type, NLM_F_ACK | flags, &rule, sizeof(rule));
    netlink_add(&request, FRA_IIFNAME, "lo", sizeof("lo"));
    netlink_add(&request, FRA_PROTOCOL, &(uint8_t){PROTOCOL}, sizeof(uint8_t));
    add_number(&request, FRA_FWMARK, CAPTURE_MARK);
    add_number(&request, FRA_FWMASK, CAPTURE_MARK);
    add_number(&request, FRA_TABLE, ROUTING_TABLE);
    if (priority)
        add_number(&request, FRA_PRIORITY, *priority);
    return ask(&request, NULL, NULL);
}

struct visit {
    routing_visitor *visit;
    void *context;
};

static void read_rule(const struct nlmsghdr *reply, void *context)
{
    struct slice attributes = netlink_attributes(reply, sizeof(struct fib_rule_hdr));
    struct routing_rule rule = {.users.end = UINT32_MAX};
    uint32_t table = 0;
    netlink_read(attributes, FRA_TABLE, &table, sizeof(table));
    netlink_read(attributes, FRA_PRIORITY, &rule.priority, sizeof(rule.priority));
    netlink_read(attributes, FRA_FWMARK, &rule.mark, sizeof(rule.mark));
    netlink_read(attributes, FRA_FWMASK, &rule.mask, sizeof(rule.mask));
    netlink_read(attributes, FRA_UID_RANGE, &rule.users, sizeof(rule.users));
    rule.is_ours = table == ROUTING_TABLE && rule.mask == CAPTURE_MARK;
    const struct visit *visit = context;
    visit->visit(&rule, visit->context);
}

bool routing_each_rule(sa_family_t family, routing_visitor *visit, void *context)
{
    struct fib_rule_hdr rule = {.family = (uint8_t)family};
    struct netlink_request request;
    netlink_begin(&request, RTM_GETRULE, NLM_F_DUMP, &rule, sizeof(rule));
    return ask(&request, read_rule, &(struct visit){visit, context});
}

struct place {
    unsigned rules_seen;
    bool found, overtaken;
    uint32_t priority;
};

/* The first rule is for this host's own addresses, and nothing can go ahead of priority 0. */
static void find_place(const struct routing_rule *rule, void *context)
{
    struct place *place = context;
    if (place->found)
        return;
    place->found = rule->is_ours;
    place->priority = rule->priority;
    place->overtaken |= !rule->is_ours && place->rules_seen > 0 && rule->priority > 0;
    place->rules_seen++;
}

/*
 * A rule with no priority goes just ahead of the others. A fixed, low priority would keep ours
 * first, but the rules that wg-quick adds later would then lose their own order.
 */
static bool place_rule(sa_family_t family)
{
    struct place place = {0};
    if (!routing_each_rule(family, find_place, &place))
        return false;
    if (place.found && !place.overtaken)
        return true;
    return change_rule(family, RTM_NEWRULE, NLM_F_CREATE, NULL) &&
           (!place.found || change_rule(family, RTM_DELRULE, 0, &place.priority));
}

bool routing_install(sa_family_t family, struct problem *problem)
{
    return ((change_route(family, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL) || errno == EEXIST) &&
            place_rule(family)) ||
           fail(problem, "capture needs policy routing (CONFIG_%s_MULTIPLE_TABLES): %s",
                family == AF_INET ? "IP" : "IPV6", strerror(errno));
}

static bool means_absent(int error)
{
    return error == ENOENT || error == ESRCH || error == EAFNOSUPPORT || error == EOPNOTSUPP;
}

bool routing_remove(sa_family_t family, struct problem *problem)
{
    while (change_rule(family, RTM_DELRULE, 0, NULL))
        continue;
    return (means_absent(errno) &&
            (change_route(family, RTM_DELROUTE, 0) || means_absent(errno))) ||
           fail(problem, "cannot remove capture's routing: %s", strerror(errno));
}
