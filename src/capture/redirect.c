#include "capture/redirect.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/heartbeat.h"

#define TABLE "inet keepwarm"
/*
 * When a host's last NAT rule goes, the kernel stops translating, and connections that were
 * redirected hang. So this table, whose rule matches nothing, is left behind.
 */
#define ANCHOR_TABLE "inet keepwarm_anchor"
/* After the host's own NAT rules, so a connection that they redirect still goes where they say. */
#define NAT_CHAIN "{ type nat hook output priority -99; }"

static bool add_anchor(struct nftables *nftables, struct problem *problem)
{
    return nftables_run(nftables,
                        "add table " ANCHOR_TABLE "\n"
                        "add chain " ANCHOR_TABLE " output " NAT_CHAIN "\n"
                        "flush chain " ANCHOR_TABLE " output\n"
                        "add rule " ANCHOR_TABLE " output tcp dport < 0 redirect "
                        "comment \"Matches nothing. Keeps captured connections open.\"\n",
                        problem);
}

static bool has_table(struct nftables *nftables, const char *table)
{
    char *command = xasprintf("list chain %s output", table);
    bool found = nftables_run(nftables, command, &(struct problem){0});
    free(command);
    return found;
}

static bool lacks(struct problem *problem, const char *feature)
{
    struct problem cause = *problem;
    return fail(problem, "capture needs %s; nftables says: %s", feature, cause.text);
}

static bool add_tables(struct nftables *nftables, struct problem *problem)
{
    if (has_table(nftables, TABLE))
        return fail(problem, "another keepwarm capture is running: the table " TABLE " exists");
    if (!nftables_run(nftables, "create table " TABLE " { flags owner; }", problem))
        return lacks(problem, "CAP_NET_ADMIN over this network, and Linux 5.12 with "
                              "CONFIG_NF_TABLES_INET");
    char *commands = xasprintf("add chain " TABLE " output " NAT_CHAIN "\n"
                               "add set " TABLE " live { type nf_proto; flags dynamic, timeout; "
                               "timeout %dms; size 16; }\n",
                               (int)(BEAT_LIFETIME / MILLISECOND));
    bool added = nftables_run(nftables, commands, problem) && add_anchor(nftables, problem);
    free(commands);
    return added || lacks(problem, "a kernel with CONFIG_NFT_NAT and CONFIG_NFT_REDIR");
}

struct nftables *redirect_open(struct problem *problem)
{
    struct nftables *nftables = nftables_open(problem);
    if (!nftables || add_tables(nftables, problem))
        return nftables;
    nftables_close(nftables);
    return NULL;
}

void redirect_close(struct nftables *nftables)
{
    if (nftables)
        redirect_repair(nftables, &(struct problem){0});
    nftables_close(nftables);
}

bool redirect_repair(struct nftables *nftables, struct problem *problem)
{
    return has_table(nftables, ANCHOR_TABLE) || add_anchor(nftables, problem);
}

#define RULE "add rule " TABLE " output "

/*
 * A datagram from this process renews the redirect, and goes no further. A transaction could do
 * that too, but each one makes other firewall tools start over, and adds a line to the audit log.
 */
static void write_renewal(struct buf *out, uint16_t port)
{
    static const char *const loopback[] = {"ip daddr 127.0.0.1", "ip6 daddr ::1"};
    for (size_t i = 0; i < COUNT_OF(loopback); i++)
        buf_printf(out, RULE "udp dport %u %s meta skuid %u update @live { meta nfproto } drop\n",
                   port, loopback[i], geteuid());
    buf_printf(out, RULE "tcp dport %u ip saddr " MONITOR_IP " meta skuid != %u drop\n", port,
               geteuid());
}

bool redirect_renew(const union address *listener)
{
    int fd = socket(listener->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool dropped =
        sendto(fd, "", 0, 0, &listener->any, address_size(listener)) < 0 && errno == EPERM;
    close(fd);
    return dropped;
}

static void write_exceptions(struct buf *out, const struct capture_settings *settings,
                             uid_t daemon_user)
{
    if (daemon_user != NO_ACCOUNT)
        buf_printf(out, RULE "meta skuid %u return\n", daemon_user);
    buf_printf(out, RULE "fib daddr type local return\n");
    buf_printf(out, RULE "ip daddr { 0.0.0.0/8, 127.0.0.0/8, 169.254.0.0/16 } return\n");
    buf_printf(out, RULE "ip6 daddr { ::1, fe80::/10 } return\n");
    for (size_t i = 0; i < settings->except_count; i++) {
        const struct network *network = &settings->except[i];
        buf_printf(out, RULE "%s daddr %s/%u return\n",
                   network->base.any.sa_family == AF_INET ? "ip" : "ip6",
                   address_format(&network->base, (char[ADDRESS_TEXT_SIZE]){0}),
                   network->prefix_bits);
    }
}

static void write_redirects(struct buf *out, const struct capture_settings *settings,
                            const char *key, const struct account_list *accounts)
{
    for (size_t i = 0; i < accounts->count; i++) {
        /* "All" still leaves out the kernel's own sockets, which have no user. */
        id_t id = accounts->items[i].id;
        buf_printf(out, RULE "meta %s %s %u tcp dport { ", key, id == NO_ACCOUNT ? "!=" : "==", id);
        for (size_t j = 0; j < settings->port_count; j++)
            buf_printf(out, "%u-%u, ", settings->ports[j].first, settings->ports[j].last);
        buf_printf(out, "} redirect to :%u\n", settings->port);
    }
}

bool redirect_configure(struct nftables *nftables, const struct capture_settings *settings,
                        uid_t daemon_user, struct problem *problem)
{
    struct buf commands = {0};
    buf_printf(&commands, "flush chain " TABLE " output\n");
    write_renewal(&commands, settings->port);
    buf_printf(&commands, RULE "meta nfproto != @live return\n");
    write_exceptions(&commands, settings, daemon_user);
    write_redirects(&commands, settings, "skuid", &settings->users);
    write_redirects(&commands, settings, "skgid", &settings->groups);
    buf_append(&commands, (struct slice){"", 1});
    bool done = nftables_run(nftables, buf_slice(&commands).ptr, problem);
    buf_clear(&commands);
    return done || lacks(problem, "a kernel with CONFIG_NFT_FIB_INET");
}

bool redirect_pause(struct nftables *nftables, struct problem *problem)
{
    return nftables_run(nftables, "flush set " TABLE " live", problem);
}
