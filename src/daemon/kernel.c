#include "daemon/kernel.h"

#include <unistd.h>

#include "net/tcp.h"
#include "peer/peer.h"
#include "peer/socket_table.h"

static bool has_unix_socket(const struct listen_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->addresses[i].path[0])
            return true;
    }
    return false;
}

static bool names_unix_cgroups(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return true;
    struct peer self = {0};
    peer_identify(&self, ends[0], -1);
    close(ends[0]);
    close(ends[1]);
    return self.cgroup != 0;
}

void kernel_report_gaps(struct log *log, const struct config *config)
{
    if (!tcp_info_is_whole())
        log_warn(log, "this kernel lacks part of TCP_INFO, so a write may be sent after its app "
                      "gave up; set abandoned_writes: drop");
    enum socket_table_support table = socket_table_support();
    if (table == SOCKET_TABLE_MISSING)
        log_warn(log, "this kernel does not say who holds a TCP socket (CONFIG_INET_TCP_DIAG), so "
                      "`users` refuses TCP clients, and an app that has left is noticed later; "
                      "run `modprobe tcp_diag`, or use a unix socket");
    else if (table == SOCKET_TABLE_WITHOUT_CGROUPS)
        log_info(log, "clients' systemd units will have no names, as that needs Linux 5.8");
    else if (has_unix_socket(&config->listen) && !names_unix_cgroups())
        log_info(log, "on a unix socket, clients' systemd units will have no names, as that needs "
                      "Linux 6.13");
}
