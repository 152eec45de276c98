#include "capture/obstacle.h"

#include <endian.h>
#include <netinet/in.h> /* before the kernel's headers, which clash with it */

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <unistd.h>

#include "capture/ruleset.h"
#include "net/netlink.h"

/* A change to a firewall outside nftables can't be seen. Each try may cost apps some calls. */
#define LONGEST_HOLD (300 * SECOND)

/* Not through libnftables, which may fetch the host's whole ruleset for each question. */
static void ask(uint16_t type, const char *name, netlink_visitor *visit, void *context)
{
    struct nfgenmsg header = {.nfgen_family = NFPROTO_INET};
    struct netlink_request request;
    netlink_begin(&request, NFNL_SUBSYS_NFTABLES << 8 | type, 0, &header, sizeof(header));
    if (name) {
        netlink_add(&request, NFTA_OBJ_TABLE, RULESET_TABLE, sizeof(RULESET_TABLE));
        netlink_add(&request, NFTA_OBJ_NAME, name, strlen(name) + 1);
        netlink_add(&request, NFTA_OBJ_TYPE, &(uint32_t){htobe32(NFT_OBJECT_COUNTER)},
                    sizeof(uint32_t));
    }
    int fd = netlink_open(NETLINK_NETFILTER);
    netlink_ask(fd, &request, visit, context);
    close(fd);
}

static void read_packets(const struct nlmsghdr *reply, void *into)
{
    struct slice attributes = netlink_attributes(reply, sizeof(struct nfgenmsg));
    netlink_read(netlink_find(attributes, NFTA_OBJ_DATA), NFTA_COUNTER_PACKETS, into,
                 sizeof(uint64_t));
}

static int64_t count_of(const char *counter)
{
    uint64_t packets = 0;
    ask(NFT_MSG_GETOBJ, counter, read_packets, &packets);
    return (int64_t)be64toh(packets);
}

static void read_generation(const struct nlmsghdr *reply, void *into)
{
    netlink_read(netlink_attributes(reply, sizeof(struct nfgenmsg)), NFTA_GEN_ID, into,
                 sizeof(uint32_t));
}

static uint32_t current_generation(void)
{
    uint32_t generation = 0;
    ask(NFT_MSG_GETGEN, NULL, read_generation, &generation);
    return generation;
}

const char *obstacle_check(struct obstacle *obstacle, mono_t now)
{
    int64_t unanswered = count_of(COUNTER_UNANSWERED);
    /* In this order, a dial between the two reads can't look blocked. */
    int64_t blocked_dials = count_of(COUNTER_DIALS_BEGUN);
    blocked_dials -= count_of(COUNTER_DIALS_PASSED);
    bool more_blocked = blocked_dials > obstacle->blocked_dials;

    if (obstacle->cause) {
        obstacle->blocked_dials = MAX(blocked_dials, obstacle->blocked_dials);
        if (now >= obstacle->retry_at || current_generation() != obstacle->generation)
            obstacle->cause = NULL;
    } else if (unanswered > obstacle->unanswered) {
        obstacle->cause = "a captured connection got no answer; the firewall may drop it on "
                          "loopback, where its addresses are unchanged";
    } else if (more_blocked && obstacle->suspects_block) {
        obstacle->cause = "the firewall lets an app out, but not the daemon; allow the daemon's "
                          "user, or add the host to capture.except";
    }
    obstacle->unanswered = unanswered;
    /* It takes two looks, since one may come while a SYN is inside the firewall. */
    obstacle->suspects_block = more_blocked;
    return obstacle->cause;
}

void obstacle_hold(struct obstacle *obstacle, mono_t now)
{
    obstacle->retry_at = now + LONGEST_HOLD;
    obstacle->generation = current_generation();
}
