#include "capture/obstacle.h"

#include <endian.h>
#include <linux/netfilter/nfnetlink.h>
#include <unistd.h>

#include "base/platform.h"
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

/* It takes two looks to find new ones, since one may come while a SYN is inside the firewall. */
static bool find_losses(struct losses *losses, const char *before, const char *after,
                        bool is_paused)
{
    /* In this order, a SYN between the two reads can't look lost. */
    int64_t lost = count_of(before);
    lost -= count_of(after);
    bool found = lost > losses->known && (losses->had_more || is_paused);
    if (found)
        losses->known = lost;
    losses->had_more = lost > losses->known;
    return found;
}

static const char *find_cause(struct obstacle *obstacle)
{
    int64_t unanswered = obstacle->unanswered;
    obstacle->unanswered = count_of(COUNTER_UNANSWERED);
    bool stops_calls =
        find_losses(&obstacle->calls, COUNTER_CALLS_BEGUN, COUNTER_CALLS_PASSED, obstacle->cause);
    if (find_losses(&obstacle->dials, COUNTER_DIALS_BEGUN, COUNTER_DIALS_PASSED, obstacle->cause))
        return "the firewall lets an app out, but not the daemon; allow the daemon's user, or add "
               "the host to capture.except";
    if (stops_calls || obstacle->unanswered > unanswered)
        return "captured connections do not reach the daemon; the firewall must accept all "
               "addresses on loopback";
    return NULL;
}

const char *obstacle_check(struct obstacle *obstacle, mono_t now)
{
    /* Also while it holds, so that what was lost meanwhile does not count afterwards. */
    const char *cause = find_cause(obstacle);
    if (!obstacle->cause)
        obstacle->cause = cause;
    else if (now >= obstacle->retry_at || current_generation() != obstacle->generation)
        obstacle->cause = NULL;
    return obstacle->cause;
}

void obstacle_hold(struct obstacle *obstacle, mono_t now)
{
    obstacle->retry_at = now + LONGEST_HOLD;
    obstacle->generation = current_generation();
}
