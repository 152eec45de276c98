#include "peer/socket_table.h"

#include <linux/sock_diag.h>
#include <unistd.h>

#include "base/platform.h"
#include "net/netlink.h"

#define LOOPBACK_INTERFACE 1
#define TIME_WAIT_TIMER 3 /* as sock_diag numbers a socket's timers */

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

static void read_entry(const struct nlmsghdr *header, void *into)
{
    struct socket_entry *entry = into;
    const struct inet_diag_msg *socket = NLMSG_DATA(header);
    *entry = (struct socket_entry){
        .local = address_from(socket->idiag_family, socket->id.idiag_src, socket->id.idiag_sport),
        .remote = address_from(socket->idiag_family, socket->id.idiag_dst, socket->id.idiag_dport),
        .listening = socket->idiag_state == TCP_LISTEN,
        .held = socket->idiag_inode != 0,
        .uid = socket->idiag_uid,
        .wait_left =
            socket->idiag_timer == TIME_WAIT_TIMER ? socket->idiag_expires * MILLISECOND : NEVER,
    };
    struct slice attributes = netlink_attributes(header, sizeof(*socket));
    struct inet_diag_sockopt options = {0};
    netlink_read(attributes, INET_DIAG_CGROUP_ID, &entry->cgroup, sizeof(entry->cgroup));
    netlink_read(attributes, INET_DIAG_SOCKOPT, &options, sizeof(options));
    entry->transparent = options.transparent;
}

int socket_table_open(void)
{
    return netlink_open(NETLINK_SOCK_DIAG);
}

static void note_support(const struct nlmsghdr *header, void *support)
{
    struct socket_entry entry;
    read_entry(header, &entry);
    *(enum socket_table_support *)support =
        entry.cgroup ? SOCKET_TABLE_WHOLE : SOCKET_TABLE_WITHOUT_CGROUPS;
}

/* By a list, since a kernel without the module answers a look-up as if the socket had gone. */
enum socket_table_support socket_table_support(void)
{
    struct inet_diag_req_v2 query = {
        .sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP, .idiag_states = 1 << TCP_LISTEN};
    struct netlink_request request;
    netlink_begin(&request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &query, sizeof(query));
    enum socket_table_support support = SOCKET_TABLE_WHOLE;
    int table = socket_table_open();
    bool listed = netlink_ask(table, &request, note_support, &support);
    close(table);
    return listed ? support : SOCKET_TABLE_MISSING;
}

/* Looks as an arriving packet would: with no such connection, a listener on the port answers. */
static bool look_up(int table, const union address *local, const union address *remote,
                    unsigned interface, struct socket_entry *entry)
{
    struct inet_diag_req_v2 query = {
        .sdiag_family = (uint8_t)local->any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_sport = htons(address_port(local)),
               .idiag_dport = htons(address_port(remote)),
               .idiag_if = interface,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    copy_ip(query.id.idiag_src, local);
    copy_ip(query.id.idiag_dst, remote);
    struct netlink_request request;
    netlink_begin(&request, SOCK_DIAG_BY_FAMILY, 0, &query, sizeof(query));
    *entry = (struct socket_entry){0};
    return netlink_ask(table, &request, read_entry, entry);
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
