#include "capture/firewall.h"

#include <endian.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include "base/platform.h"
#include "capture/ruleset.h"
#include "net/netlink.h"

static struct netlink_request request_of(uint16_t type, uint16_t flags, uint8_t family)
{
    struct nfgenmsg header = {.nfgen_family = family};
    struct netlink_request request;
    netlink_begin(&request, NFNL_SUBSYS_NFTABLES << 8 | type, flags, &header, sizeof(header));
    return request;
}

/* Not through libnftables, which may fetch the host's whole ruleset for each question. */
static bool ask(const struct netlink_request *request, netlink_visitor *visit, void *context)
{
    int fd = netlink_open(NETLINK_NETFILTER);
    bool done = netlink_ask(fd, request, visit, context);
    close(fd);
    return done;
}

static struct slice attributes_of(const struct nlmsghdr *reply)
{
    return netlink_attributes(reply, sizeof(struct nfgenmsg));
}

static void read_generation(const struct nlmsghdr *reply, void *into)
{
    netlink_read(attributes_of(reply), NFTA_GEN_ID, into, sizeof(uint32_t));
}

uint32_t firewall_generation(void)
{
    uint32_t generation = 0;
    struct netlink_request request = request_of(NFT_MSG_GETGEN, 0, NFPROTO_INET);
    ask(&request, read_generation, &generation);
    return generation;
}

static void read_packets(const struct nlmsghdr *reply, void *into)
{
    netlink_read(netlink_find(attributes_of(reply), NFTA_OBJ_DATA), NFTA_COUNTER_PACKETS, into,
                 sizeof(uint64_t));
}

int64_t firewall_count(const char *counter)
{
    struct netlink_request request = request_of(NFT_MSG_GETOBJ, 0, NFPROTO_INET);
    netlink_add(&request, NFTA_OBJ_TABLE, RULESET_TABLE, sizeof(RULESET_TABLE));
    netlink_add(&request, NFTA_OBJ_NAME, counter, strlen(counter) + 1);
    netlink_add(&request, NFTA_OBJ_TYPE, &(uint32_t){htobe32(NFT_OBJECT_COUNTER)},
                sizeof(uint32_t));
    uint64_t packets = 0;
    ask(&request, read_packets, &packets);
    return (int64_t)be64toh(packets);
}

static bool has_name(struct slice attributes, uint16_t attribute, const char *name)
{
    return slice_equal(netlink_find(attributes, attribute), (struct slice){name, strlen(name) + 1});
}

/* "match" is how the rules of iptables appear. */
static bool is_about_owner(struct slice expression)
{
    struct slice data = netlink_find(expression, NFTA_EXPR_DATA);
    if (has_name(expression, NFTA_EXPR_NAME, "match"))
        return has_name(data, NFTA_MATCH_NAME, "owner") ||
               has_name(data, NFTA_MATCH_NAME, "cgroup");
    if (!has_name(expression, NFTA_EXPR_NAME, "meta"))
        return has_name(expression, NFTA_EXPR_NAME, "socket");
    uint32_t key = 0;
    netlink_read(data, NFTA_META_KEY, &key, sizeof(key));
    key = be32toh(key);
    return key == NFT_META_SKUID || key == NFT_META_SKGID || key == NFT_META_CGROUP;
}

static void read_rule(const struct nlmsghdr *reply, void *context)
{
    bool *found = context;
    if (has_name(attributes_of(reply), NFTA_RULE_TABLE, RULESET_TABLE))
        return;
    struct slice list = netlink_find(attributes_of(reply), NFTA_RULE_EXPRESSIONS);
    int left = (int)list.len;
    for (const struct rtattr *each = (const void *)list.ptr; RTA_OK(each, left);
         each = RTA_NEXT(each, left))
        *found |= is_about_owner((struct slice){RTA_DATA(each), RTA_PAYLOAD(each)});
}

bool firewall_tells_users_apart(void)
{
    bool found = false;
    struct netlink_request request = request_of(NFT_MSG_GETRULE, NLM_F_DUMP, NFPROTO_UNSPEC);
    return !ask(&request, read_rule, &found) || found;
}
