#include "capture/ruleset.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/heartbeat.h"
#include "capture/routing.h"

/*
 * Both tables carry open connections. The first survives `nft flush ruleset`, and the second
 * survives this process.
 */
#define TABLE "inet " RULESET_TABLE
#define ANCHOR_TABLE "inet keepwarm_anchor"

/* Conntrack labels, since other tools overwrite a connection's whole mark. */
#define CAPTURED "ct label 101"
#define SET_CAPTURED "ct label set 101"
#define RELEASED "ct label 102" /* goes direct after all; a label can't be taken off */
#define SET_RELEASED "ct label set 102"
#define WATCHED "ct label 103"
#define SET_WATCHED "ct label set 103"

/* Priorities: just after connection tracking, and after every chain of the host's. */
#define EARLY (-199)
#define LATE 1000000

#define SYN "tcp flags & (syn | ack) == syn"
#define SYN_ACK "tcp flags & (syn | ack) == syn | ack"
#define FIRST_SYN SYN " ct status & confirmed == 0"

static bool run_and_clear(struct nftables *nftables, struct buf *commands, struct problem *problem)
{
    buf_append(commands, (struct slice){"", 1});
    bool done = nftables_run(nftables, buf_slice(commands).ptr, problem);
    buf_clear(commands);
    return done;
}

/* Open connections */

static void write_carrying_chains(struct buf *out, int priority)
{
    /* A SYN that is sent again was lost on its way to the daemon, so it goes direct. */
    buf_printf(out,
               "chain mark_packet { " RELEASED " return\n" SYN " ct status confirmed " SET_RELEASED
               " return\n"
               "meta mark set meta mark | %#x; }\n"
               "chain output { type route hook output priority %d\n" CAPTURED
               " ct direction original goto mark_packet; }\n",
               CAPTURE_MARK, priority);
    /* Without our route, a new connection goes direct, and an open one waits for the repair. */
    buf_printf(out,
               "chain unmark_packet { meta mark set meta mark & %#x\n"
               "oif lo return\n" FIRST_SYN " " SET_RELEASED " return\n"
               "drop; }\n"
               "chain postrouting { type filter hook postrouting priority %d\n"
               "meta mark & %#x != 0 " CAPTURED " goto unmark_packet; }\n",
               ~CAPTURE_MARK, -LATE, CAPTURE_MARK);
    /* The first NAT rule that matches decides, so this keeps a MASQUERADE rule off them. */
    buf_printf(out,
               "chain keep_source { type nat hook postrouting priority %d\n"
               "oif lo " CAPTURED " snat ip to ip saddr\n"
               "oif lo " CAPTURED " snat ip6 to ip6 saddr\n"
               "oif lo ip saddr " MONITOR_IP " snat ip to ip saddr; }\n",
               EARLY);
}

#define DELETE_ANCHOR "add table " ANCHOR_TABLE "\ndelete table " ANCHOR_TABLE "\n"

static bool replace_anchor(struct nftables *nftables, struct problem *problem)
{
    struct buf commands = {0};
    buf_printf(&commands, DELETE_ANCHOR "table " ANCHOR_TABLE " {\n");
    write_carrying_chains(&commands, LATE + 2);
    buf_printf(&commands, "}\n");
    return run_and_clear(nftables, &commands, problem);
}

/* New connections */

/* Enough for the daemon to wait for the app's first bytes, and then dial. */
#define CALLED_SET "flags dynamic, timeout; timeout 10s; size 4096;"
/* Enough for a daily job to renew its entry. */
#define UNREACHABLE_SET "flags dynamic, timeout; timeout 25h; size 4096;"

static bool add_chains(struct nftables *nftables, struct problem *problem)
{
    struct buf commands = {0};
    buf_printf(&commands,
               "table " TABLE " { flags owner\n"
               "set live { type nf_proto; flags dynamic, timeout; timeout %dms; size 16; }\n"
               "set called_ip { type ipv4_addr . inet_service; " CALLED_SET " }\n"
               "set called_ip6 { type ipv6_addr . inet_service; " CALLED_SET " }\n"
               "set unreachable_ip { type ipv4_addr; " UNREACHABLE_SET " }\n"
               "set unreachable_ip6 { type ipv6_addr; " UNREACHABLE_SET " }\n"
               "chain watch_syn {}\n"
               "chain watch_reply { type filter hook input priority %d; }\n"
               "counter " COUNTER_UNANSWERED " {}\n"
               "counter " COUNTER_CALLS_BEGUN " {}\n"
               "counter " COUNTER_CALLS_PASSED " {}\n"
               "counter " COUNTER_DIALS_BEGUN " {}\n"
               "counter " COUNTER_DIALS_PASSED " {}\n"
               "chain routed {}\n"
               "chain choose {}\n"
               "chain deliver {}\n"
               "chain delivered { " SYN " counter name " COUNTER_CALLS_BEGUN "; }\n"
               "chain before_firewall { type filter hook output priority %d; }\n",
               (int)(BEAT_LIFETIME / MILLISECOND), EARLY, EARLY);
    buf_printf(&commands,
               "chain capture { " SET_CAPTURED "\n"
               "update @called_ip { ip daddr . tcp dport }\n"
               "update @called_ip6 { ip6 daddr . tcp dport }; }\n"
               "chain examine { " RELEASED " return\n" CAPTURED
               " ct status & assured == 0 counter name " COUNTER_UNANSWERED "\n"
               "ct status & confirmed == 0 " WATCHED " counter name " COUNTER_DIALS_PASSED "\n"
               "jump watch_syn\n"
               "ct status confirmed return\n"
               "ct status & dnat == 0 meta nfproto @live goto choose; }\n"
               "chain after_firewall { type filter hook output priority %d\n" SYN
               " goto examine; }\n"
               "chain prerouting { type filter hook prerouting priority %d\n"
               "iif lo " CAPTURED " ct direction original goto deliver; }\n",
               LATE, LATE);
    buf_printf(&commands,
               "chain input { type filter hook input priority %d\n"
               "iif lo " SYN " " CAPTURED " counter name " COUNTER_CALLS_PASSED "; }\n",
               LATE);
    write_carrying_chains(&commands, LATE + 1);
    buf_printf(&commands, "}\n");
    return run_and_clear(nftables, &commands, problem);
}

static bool find_table(struct nftables *nftables, const char *table)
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
    if (find_table(nftables, TABLE))
        return fail(problem, "another keepwarm capture is running: the table " TABLE " exists");
    if (!nftables_run(nftables, "create table " TABLE " { flags owner; }", problem))
        return lacks(problem, "CAP_NET_ADMIN over this network, and Linux 5.12 with "
                              "CONFIG_NF_TABLES_INET");
    return (add_chains(nftables, problem) && replace_anchor(nftables, problem)) ||
           lacks(problem,
                 "a kernel with CONFIG_NFT_CT, CONFIG_NF_CONNTRACK_LABELS and CONFIG_NFT_NAT");
}

bool ruleset_open(struct ruleset *ruleset, struct problem *problem)
{
    struct nftables *nftables = nftables_open(problem);
    if (nftables && add_tables(nftables, problem))
        ruleset->nftables = nftables;
    else
        nftables_close(nftables);
    return ruleset->nftables != NULL;
}

static bool restore_anchor(struct nftables *nftables, struct problem *problem)
{
    return find_table(nftables, ANCHOR_TABLE) || replace_anchor(nftables, problem);
}

void ruleset_close(struct ruleset *ruleset)
{
    if (ruleset->nftables)
        restore_anchor(ruleset->nftables, &(struct problem){0});
    nftables_close(ruleset->nftables);
    buf_clear(&ruleset->routed);
}

bool ruleset_remove(struct nftables *nftables, struct problem *problem)
{
    if (find_table(nftables, TABLE))
        return fail(problem, "keepwarm capture is running; stop it first");
    return nftables_run(nftables, DELETE_ANCHOR, problem);
}

#define RULE(chain) "add rule " TABLE " " chain " "
#define FLUSH(chain) "flush chain " TABLE " " chain "\n"

static const struct family {
    sa_family_t number;
    const char *name, *header, *loopback;
} families[] = {{AF_INET, "ipv4", "ip", "127.0.0.1"}, {AF_INET6, "ipv6", "ip6", "[::1]"}};

/*
 * A datagram from this process renews capture, and goes no further. A transaction could do that
 * too, but each one makes other firewall tools start over, and adds a line to the audit log.
 */
static void write_renewal(struct buf *out, uint16_t port)
{
    buf_printf(out,
               RULE("before_firewall") "oif lo udp dport %u meta skuid %u ct state new "
                                       "update @live { meta nfproto } drop\n",
               port, geteuid());
}

bool ruleset_renew(const union address *listener)
{
    int fd = socket(listener->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool dropped =
        sendto(fd, "", 0, 0, &listener->any, address_size(listener)) < 0 && errno == EPERM;
    close(fd);
    return dropped;
}

static void write_dial_watch(struct buf *out, uid_t daemon_user)
{
    for (size_t i = 0; i < COUNT_OF(families) && daemon_user != NO_ACCOUNT; i++)
        buf_printf(out,
                   RULE("before_firewall") FIRST_SYN " meta skuid %u %s daddr . tcp dport "
                                                     "@called_%s " SET_WATCHED
                                                     " counter name " COUNTER_DIALS_BEGUN "\n",
                   daemon_user, families[i].header, families[i].header);
}

/* What the daemon does not take must not reach a server of this host's that has the same port. */
static void write_delivery(struct buf *out, uint16_t port)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buf_printf(out, RULE("deliver") "meta l4proto tcp tproxy %s to %s:%u goto delivered\n",
                   families[i].header, families[i].loopback, port);
    buf_printf(out, RULE("deliver") SYN " " SET_RELEASED " drop\n");
    buf_printf(out, RULE("deliver") "reject with tcp reset\n");
}

static void write_exceptions(struct buf *out, const struct capture_settings *settings,
                             uid_t daemon_user)
{
    if (daemon_user != NO_ACCOUNT)
        buf_printf(out, RULE("choose") "meta skuid %u return\n", daemon_user);
    buf_printf(out, RULE("choose") "fib daddr type local return\n");
    /* The daemon could not dial from these. */
    buf_printf(out, RULE("choose") "fib saddr type != local return\n");
    buf_printf(out, RULE("choose") "ip6 saddr fe80::/10 return\n");
    buf_printf(out, RULE("choose") "ip daddr { 0.0.0.0/8, 127.0.0.0/8, 169.254.0.0/16 } return\n");
    buf_printf(out, RULE("choose") "ip6 daddr { ::1, fe80::/10 } return\n");
    for (size_t i = 0; i < settings->except_count; i++) {
        const struct network *network = &settings->except[i];
        buf_printf(out, RULE("choose") "%s daddr %s/%u return\n",
                   network->base.any.sa_family == AF_INET ? "ip" : "ip6",
                   address_format(&network->base, (char[ADDRESS_TEXT_SIZE]){0}),
                   network->prefix_bits);
    }
    buf_printf(out, RULE("choose") "jump routed\n");
}

static void write_ports(struct buf *out, const struct capture_settings *settings)
{
    if (settings->port_count == 0)
        return;
    buf_printf(out, RULE("choose") "tcp dport != { ");
    for (size_t i = 0; i < settings->port_count; i++)
        buf_printf(out, "%u-%u, ", settings->ports[i].first, settings->ports[i].last);
    buf_printf(out, "} return\n");
}

static void write_accounts(struct buf *out, const char *key, const struct account_list *accounts)
{
    for (size_t i = 0; i < accounts->count; i++) {
        /* "All" still leaves out the kernel's own sockets, which have no user. */
        id_t id = accounts->items[i].id;
        buf_printf(out, RULE("choose") "meta %s %s %u goto capture\n", key,
                   id == NO_ACCOUNT ? "!=" : "==", id);
    }
}

bool ruleset_configure(struct ruleset *ruleset, const struct capture_settings *settings,
                       uid_t daemon_user, struct problem *problem)
{
    struct buf commands = {0};
    buf_printf(&commands, FLUSH("before_firewall") FLUSH("deliver") FLUSH("choose"));
    write_renewal(&commands, settings->port);
    write_dial_watch(&commands, daemon_user);
    write_delivery(&commands, settings->port);
    write_ports(&commands, settings);
    write_exceptions(&commands, settings, daemon_user);
    write_accounts(&commands, "skuid", &settings->users);
    write_accounts(&commands, "skgid", &settings->groups);
    return run_and_clear(ruleset->nftables, &commands, problem) ||
           lacks(problem, "a kernel with CONFIG_NFT_TPROXY, CONFIG_NFT_FIB_INET and "
                          "CONFIG_NFT_REJECT_INET");
}

static void write_unreachable_watch(struct buf *out, const char *ip)
{
    char *entry = xasprintf("@unreachable_%s { ct original %s daddr }", ip, ip);
    buf_printf(out, RULE("watch_reply") "iif != lo " SYN_ACK " delete %s return\n", entry);
    /* The daemon gets a reset or an ICMP error in reply, or has to send its SYN again. */
    buf_printf(
        out, RULE("watch_reply") WATCHED " ct direction reply ct status & assured == 0 update %s\n",
        entry);
    buf_printf(out, RULE("watch_syn") WATCHED " ct status confirmed update %s\n", entry);
    buf_printf(out, RULE("watch_syn") "%s daddr @unreachable_%s update %s accept\n", ip, ip, entry);
    free(entry);
}

bool ruleset_avoid_unreachable(struct ruleset *ruleset, bool avoids, struct problem *problem)
{
    struct buf commands = {0};
    buf_printf(&commands, FLUSH("watch_syn") FLUSH("watch_reply"));
    for (size_t i = 0; i < COUNT_OF(families) && avoids; i++)
        write_unreachable_watch(&commands, families[i].header);
    return run_and_clear(ruleset->nftables, &commands, problem);
}

bool ruleset_pause(struct ruleset *ruleset, struct problem *problem)
{
    return nftables_run(ruleset->nftables, "flush set " TABLE " live", problem);
}

/* Connections that the host routes by their mark or user */

struct routed {
    struct buf commands;
    const char *family;
    uid_t daemon_user;
};

/* What a routing rule tells apart from the daemon's connections would take another way with us. */
static void write_routed(const struct routing_rule *rule, void *context)
{
    struct routed *routed = context;
    uint32_t mark = rule->mark & rule->mask;
    if (rule->mask && !rule->is_ours)
        buf_printf(&routed->commands,
                   RULE("routed") "meta nfproto %s meta mark & %#x %s %#x accept\n", routed->family,
                   rule->mask, mark ? "==" : "!=", mark);
    bool has_daemon =
        rule->users.start <= routed->daemon_user && routed->daemon_user <= rule->users.end;
    if (rule->users.end != UINT32_MAX)
        buf_printf(&routed->commands,
                   RULE("routed") "meta nfproto %s meta skuid %s { %u-%u } accept\n",
                   routed->family, has_daemon ? "!=" : "", rule->users.start, rule->users.end);
}

static bool follow_routing(struct ruleset *ruleset, uid_t daemon_user, struct problem *problem)
{
    struct routed routed = {.daemon_user = daemon_user};
    buf_printf(&routed.commands, FLUSH("routed"));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        routed.family = families[i].name;
        routing_each_rule(families[i].number, write_routed, &routed);
    }
    buf_append(&routed.commands, (struct slice){"", 1});
    bool is_same = slice_equal(buf_slice(&routed.commands), buf_slice(&ruleset->routed));
    buf_clear(&ruleset->routed);
    ruleset->routed = routed.commands;
    return is_same || nftables_run(ruleset->nftables, buf_slice(&ruleset->routed).ptr, problem);
}

bool ruleset_repair(struct ruleset *ruleset, uid_t daemon_user, struct problem *problem)
{
    return restore_anchor(ruleset->nftables, problem) &&
           follow_routing(ruleset, daemon_user, problem);
}
