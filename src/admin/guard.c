#include "admin/guard.h"

#include <dirent.h>
#include <unistd.h>

#include "peer/peer.h"

/* Its `ptr` is NULL if there is none. */
static struct slice header(const struct head *head, struct slice name)
{
    for (size_t i = 0; i < head->field_count; i++) {
        if (slice_equal_nocase(head->fields[i].name, name))
            return head->fields[i].value;
    }
    return (struct slice){0};
}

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

static bool is_own_name(const char *host)
{
    char own[HOST_NAME_MAX + 1] = "";
    (void)gethostname(own, sizeof(own));
    struct slice name = slice_of(own);
    return slice_equal_nocase(slice_of(host), name) ||
           slice_equal_nocase(slice_of(host), slice_split(&name, '.'));
}

/* A page can point its own name at this address (DNS rebinding), but Host gives it away. */
static bool names_this_host(struct slice authority)
{
    struct endpoint endpoint;
    union address literal;
    if (endpoint_parse(&endpoint, authority) != NULL)
        return false;
    return address_parse(&literal, endpoint.host, 0) || strcmp(endpoint.host, "localhost") == 0 ||
           is_own_name(endpoint.host);
}

static bool is_cross_origin(const struct head *head)
{
    struct slice site = header(head, SLICE("Sec-Fetch-Site"));
    if (site.ptr && !slice_equal(site, SLICE("same-origin")) && !slice_equal(site, SLICE("none")))
        return true;
    struct slice origin = header(head, SLICE("Origin"));
    struct url url;
    return origin.ptr && (url_parse(&url, origin) != NULL || url.https ||
                          !slice_equal_nocase(url.authority, head_value(head, FIELD_HOST)));
}

const char *guard_objection(const struct admin_request *request, const struct config *config)
{
    const struct head *head = request->head;
    union address peer = address_at(request->fd, FAR_END);
    bool on_unix = peer.any.sa_family == AF_UNIX; /* which no browser can reach */
    if (head_has(head, FIELD_HOST) && !on_unix && !names_this_host(head_value(head, FIELD_HOST)))
        return "the Host header must be an IP address, localhost or this host's name";
    if (!slice_equal(head->method, SLICE("POST")))
        return NULL;
    if (is_cross_origin(head))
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
