#include "admin/guard.h"

#include <dirent.h>
#include <unistd.h>

#include "peer/peer.h"
#include "proxy/web_pages.h"

enum socket_end {
    NEAR_END,
    FAR_END,
};

/* Zeroed if `fd` has no such end. */
static union address address_at(int fd, enum socket_end end)
{
    union address address;
    memset(&address, 0, sizeof(address));
    socklen_t size = sizeof(address);
    (void)(end == FAR_END ? getpeername(fd, &address.any, &size)
                          : getsockname(fd, &address.any, &size));
    address_unmap(&address);
    return address;
}

const char *guard_objection(const struct admin_request *request, const struct config *config)
{
    const struct head *head = request->head;
    union address peer = address_at(request->fd, FAR_END);
    bool on_unix = peer.any.sa_family == AF_UNIX; /* which no browser can reach */
    if (!on_unix && has_foreign_host(head, NULL))
        return "the Host header must be an IP address, localhost or this host's name";
    if (!slice_equal(head->method, SLICE("POST")))
        return NULL;
    if (is_from_another_site(head, NULL))
        return "a POST from another site's page is refused";
    if (!on_unix && !address_is_loopback(&peer) && !config_allows_client(config, &peer))
        return "a POST must come from this host, or from a network in `allow`";
    return NULL;
}

/* Anybody can have the proxy connect here, and the kernel then names the daemon's own user. */
static bool may_be_own_connection(int accepted)
{
    union address client = address_at(accepted, FAR_END);
    union address server = address_at(accepted, NEAR_END);
    if (client.any.sa_family == AF_UNIX)
        return false;
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return true;
    bool found = false;
    for (const struct dirent *each; !found && (each = readdir(descriptors));) {
        uint64_t fd;
        if (!slice_to_number(slice_of(each->d_name), &fd))
            continue;
        union address near = address_at((int)fd, NEAR_END);
        if (address_equal(&near, &client)) {
            union address far = address_at((int)fd, FAR_END);
            found = address_equal(&far, &server);
        }
    }
    closedir(descriptors);
    return found;
}

bool guard_trusts_user(const struct admin_request *request)
{
    uid_t user = peer_user(request->fd);
    return (user == 0 || user == geteuid()) && !may_be_own_connection(request->fd);
}
