#include "peer/socket_table.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>

#include "base/memory.h"

#define LOOPBACK_INTERFACE 1
#define TIME_WAIT_TIMER 3 /* as sock_diag numbers a socket's timers */
/* The kernel's numbers for TCP states. The header that has them clashes with linux/tcp.h. */
#define STATE_TIME_WAIT 6
#define STATE_LISTEN 10

static void copy_ip(uint32_t into[4], const union address *address)
{
    if (address->any.sa_family == AF_INET)
        into[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(into, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
}

static union address address_from(sa_family_t family, const uint32_t ip[4], uint16_t port)
{
    union address address = {.any.sa_family = family};
    if (family == AF_INET)
        address.v4.sin_addr.s_addr = ip[0];
    else
        memcpy(&address.v6.sin6_addr, ip, sizeof(address.v6.sin6_addr));
    address_set_port(&address, ntohs(port));
    address_unmap(&address);
    return address;
}

static void read_entry(const struct nlmsghdr *header, struct socket_entry *entry)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    *entry = (struct socket_entry){
        .local = address_from(socket->idiag_family, socket->id.idiag_src, socket->id.idiag_sport),
        .remote = address_from(socket->idiag_family, socket->id.idiag_dst, socket->id.idiag_dport),
        .listening = socket->idiag_state == STATE_LISTEN,
        .held = socket->idiag_inode != 0,
        .uid = socket->idiag_uid,
        .wait_left =
            socket->idiag_timer == TIME_WAIT_TIMER ? socket->idiag_expires * MILLISECOND : NEVER,
    };
    int left = (int)NLMSG_PAYLOAD(header, sizeof(*socket));
    for (const struct rtattr *each = (const void *)(socket + 1); RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        if (each->rta_type == INET_DIAG_INFO)
            memcpy(&entry->info, RTA_DATA(each), MIN(RTA_PAYLOAD(each), sizeof(entry->info)));
        else if (each->rta_type == INET_DIAG_CGROUP_ID)
            memcpy(&entry->cgroup, RTA_DATA(each), MIN(RTA_PAYLOAD(each), sizeof(entry->cgroup)));
    }
}

static bool read_replies(int table, socket_visitor *visit, void *context)
{
    union {
        struct nlmsghdr first;
        char bytes[16 * KIB];
    } replies;
    for (int left; (left = (int)recv(table, &replies, sizeof(replies), 0)) > 0;) {
        for (const struct nlmsghdr *each = &replies.first; NLMSG_OK(each, left);
             each = NLMSG_NEXT(each, left)) {
            if (each->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return each->nlmsg_type == NLMSG_DONE;
            struct socket_entry entry;
            read_entry(each, &entry);
            visit(&entry, context);
            if (!(each->nlmsg_flags & NLM_F_MULTI))
                return true;
        }
    }
    return false;
}

/* The kernel answers within the calls, so this never waits. */
static bool ask(int table, struct inet_diag_req_v2 request, uint16_t flags, socket_visitor *visit,
                void *context)
{
    request.sdiag_protocol = IPPROTO_TCP;
    request.idiag_ext = 1 << (INET_DIAG_INFO - 1);
    request.id.idiag_cookie[0] = request.id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } query = {{.nlmsg_len = sizeof(query),
                .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                .nlmsg_flags = NLM_F_REQUEST | flags},
               request};
    return send(table, &query, sizeof(query), 0) > 0 && read_replies(table, visit, context);
}

int socket_table_open(void)
{
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

static void keep_entry(const struct socket_entry *entry, void *into)
{
    *(struct socket_entry *)into = *entry;
}

/* Looks as an arriving packet would: with no such connection, a listener on the port answers. */
static bool look_up(int table, const union address *local, const union address *remote,
                    unsigned interface, struct socket_entry *entry)
{
    struct inet_diag_req_v2 request = {.sdiag_family = (uint8_t)local->any.sa_family,
                                       .id = {.idiag_sport = htons(address_port(local)),
                                              .idiag_dport = htons(address_port(remote)),
                                              .idiag_if = interface}};
    copy_ip(request.id.idiag_src, local);
    copy_ip(request.id.idiag_dst, remote);
    *entry = (struct socket_entry){0};
    return ask(table, request, 0, keep_entry, entry);
}

bool socket_table_find(int table, const union address *local, const union address *remote,
                       struct socket_entry *entry)
{
    return look_up(table, local, remote, 0, entry) && !entry->listening &&
           address_equal(&entry->local, local) && address_equal(&entry->remote, remote);
}

bool socket_table_find_listener(int table, const union address *address, struct socket_entry *entry)
{
    const union address nobody = {.any.sa_family = address->any.sa_family};
    return look_up(table, address, &nobody, LOOPBACK_INTERFACE, entry) && entry->listening;
}

struct scan {
    const union address *remote;
    socket_visitor *visit;
    void *context;
};

static void visit_if_wanted(const struct socket_entry *entry, void *context)
{
    const struct scan *scan = context;
    if (address_equal(&entry->remote, scan->remote))
        scan->visit(entry, scan->context);
}

bool socket_table_each(int table, const union address *remote, socket_visitor *visit, void *context)
{
    struct scan scan = {remote, visit, context};
    struct inet_diag_req_v2 request = {.sdiag_family = AF_INET6,
                                       .idiag_states =
                                           ~(1U << STATE_LISTEN | 1U << STATE_TIME_WAIT),
                                       .id.idiag_dport = htons(address_port(remote))};
    /* An IPv6 socket may hold an IPv4 connection, as Java's do. */
    if (!ask(table, request, NLM_F_DUMP, visit_if_wanted, &scan))
        return false;
    request.sdiag_family = AF_INET;
    return remote->any.sa_family == AF_INET6 ||
           ask(table, request, NLM_F_DUMP, visit_if_wanted, &scan);
}
